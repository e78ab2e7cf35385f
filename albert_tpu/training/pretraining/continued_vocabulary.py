"""The vocabulary with which a stored model goes on pretraining."""

from albert_tpu.errors import Refused
from albert_tpu.model.pretrained import Pretrained
from albert_tpu.text.phonemes.inventory import PhonemeTokenizer
from albert_tpu.text.stored_choices import choices_beside
from albert_tpu.text.terms import Terms, extends, read_terms, with_terms
from albert_tpu.text.tokenizer import VocabularyChoice, read_vocabulary
from albert_tpu.text.vocabulary import Tokenizer


def continued_vocabulary(start: Pretrained, choice: VocabularyChoice, terms: Terms) -> Tokenizer:
    """The model's own, or one that flags name and that only adds to it, with any more terms."""
    own = read_vocabulary(file) if (file := start.own_vocabulary_file) else None
    path = choice.path
    if isinstance(own, PhonemeTokenizer):
        raise Refused(f"{start.name} is a model of phonemes. Continue it with --recipe=plbert.")
    if own and path:
        if not extends(named := read_vocabulary(path), own):
            raise Refused(
                f"{path} is not the vocabulary of {start.name}, so its ids mean other pieces. "
                "Leave the flag out, and give any new words with --add_terms."
            )
        tokenizer = start.tokenizer_from(named, path, choices_beside(path, named, {}))
    else:
        tokenizer = start.tokenizer
    if terms.add_terms is None:
        return tokenizer
    if not own:
        raise Refused(
            f"--add_terms needs the old vocabulary to lie beside {start.name}. Copy {path} there "
            f"as {tokenizer.file_name}."
        )
    return with_terms(tokenizer, read_terms(terms.add_terms))
