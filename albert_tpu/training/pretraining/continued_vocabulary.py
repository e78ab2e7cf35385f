"""The vocabulary with which a stored model goes on pretraining: its own, or a new one."""

from collections.abc import Mapping
from typing import Any

from albert_tpu.errors import Refused
from albert_tpu.model.pretrained import Pretrained
from albert_tpu.progress import log
from albert_tpu.text.corpus import Corpus
from albert_tpu.text.phonemes.inventory import PhonemeTokenizer
from albert_tpu.text.sampling import sample_text
from albert_tpu.text.terms import Terms, read_terms, with_terms
from albert_tpu.text.tokenizer import VocabularyChoice, read_vocabulary
from albert_tpu.text.vocab_training import NewVocabulary
from albert_tpu.text.vocabulary import Tokenizer
from albert_tpu.text.vocabulary_fit import measure_fit

_SAMPLE_CHARACTERS = 200_000
_MOST_LOST_LETTERS = 0.01
_MOST_PIECES_PER_WORD = 1.8
# A smaller vocabulary splits words that often even in the text that it was learnt from.
_LEAST_JUDGED_PIECES = 16_000
_SHOWN_LETTERS = 8


def continued_vocabulary(start: Pretrained, terms: Terms) -> Tokenizer:
    """The model's own, or one that flags name and that only adds to it, with any more terms."""
    refuse_phonemes(start)
    tokenizer = start.named_tokenizer() or start.tokenizer
    if terms.add_terms is None:
        return tokenizer
    if not start.own_pieces:
        raise Refused(
            f"--add_terms needs the old vocabulary to lie beside {start.name}. Copy it there as "
            f"{tokenizer.file_name}."
        )
    return with_terms(tokenizer, read_terms(terms.add_terms))


def refuse_phonemes(start: Pretrained) -> None:
    if isinstance(start.own_pieces, PhonemeTokenizer):
        raise Refused(f"{start.name} is a model of phonemes. Continue it with --recipe=plbert.")


def takes_new_vocabulary(start: Pretrained, given: Mapping[str, Any], *, has_learnt: bool) -> bool:
    """Whether `pretrain` names or learns one. `has_learnt` tells that its folder did before."""
    refuse_phonemes(start)
    asked, path = NewVocabulary.pick(given).new_vocab, VocabularyChoice.pick(given).path
    if path:
        is_new, cause = start.is_new_vocabulary(read_vocabulary(path)), path
        if asked and not is_new:
            raise Refused(f"--new_vocab learns a vocabulary, and {path} names one. Give only one.")
    else:
        is_new = bool(asked) or "vocab_size" in given or has_learnt
        cause = "--vocab_size" if "vocab_size" in given else "this --output_dir"
    if not is_new:
        return False
    if asked is False:
        raise Refused(f"--nonew_vocab keeps the model's vocabulary, but {cause} is for a new one.")
    if "add_terms" in given:
        raise Refused("--add_terms adds to the model's own vocabulary. Leave it out for a new one.")
    if not start.own_pieces:
        raise Refused(
            f"A new vocabulary starts from the old one, and none that can be read lies beside "
            f"{start.name}. Copy its spiece.model or vocab.txt into {start.folder}."
        )
    return True


def check_fit(start: Pretrained, tokenizer: Tokenizer, corpus: Corpus) -> None:
    """For a model that keeps its vocabulary."""
    fit = measure_fit(tokenizer, sample_text([corpus], [1.0], _SAMPLE_CHARACTERS))
    remedy = "Add --new_vocab to learn one from the text and carry the model over to it"
    if fit.lost_share > _MOST_LOST_LETTERS:
        raise Refused(
            f"The vocabulary of {start.name} would lose {fit.lost_share:.1%} of this text's "
            f"letters as unknown ({' '.join(fit.lost_letters[:_SHOWN_LETTERS])}). {remedy}, or "
            "--nonew_vocab to accept the loss."
        )
    if fit.pieces_per_word > _MOST_PIECES_PER_WORD and tokenizer.vocab_size >= _LEAST_JUDGED_PIECES:
        log.warning(
            f"The vocabulary of {start.name} needs {fit.pieces_per_word:.1f} pieces for a word of "
            f"this text, so it may be for another language. {remedy}, in a new --output_dir."
        )
