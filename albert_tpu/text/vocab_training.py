"""Learns a SentencePiece vocabulary that carries its own normalisation."""

import concurrent.futures
import contextlib
import dataclasses
import functools
import hashlib
import io
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence

import sentencepiece

from albert_tpu import files
from albert_tpu.errors import Refused
from albert_tpu.options import Settings, option
from albert_tpu.progress import StatusLine, format_duration, log, log_to_file
from albert_tpu.text.alphabet import (
    choose_alphabet,
    count_characters,
    report_characters,
    restrict,
    size_with_room,
)
from albert_tpu.text.beside_weights import check_place_for
from albert_tpu.text.corpus import Corpus, CorpusSettings
from albert_tpu.text.languages import language_code
from albert_tpu.text.model_proto import with_exact_scores
from albert_tpu.text.normalization import Normalization, read_record
from albert_tpu.text.paths import refuse_output_among
from albert_tpu.text.sampling import sample_text
from albert_tpu.text.sentence_piece import SentencePieceTokenizer
from albert_tpu.text.weights import parse_weights

# The number of threads changes the order of sums, and so the file. It must not follow the machine.
_THREADS = 8
# Roughly, on two cores: SentencePiece itself gives no sign of how far it is.
_CHARACTERS_PER_SECOND = 1_500_000
_LOG_FILE_FROM_BYTES = 20_000_000


@dataclasses.dataclass(frozen=True, kw_only=True)
class VocabSettings(Settings):
    vocab_size: int = option(
        30000, help="Pieces to learn, special tokens included.", at_least=1, at_most=1_000_000
    )
    do_lower_case: bool = option(True, help="Lower-case all text.")
    keep_accents: bool = option(
        True,
        help="Keep accents and other marks. The original strips them, which spoils most "
        "languages other than English.",
    )
    character_coverage: float = option(
        0.99995,
        help="The share of the text's characters to cover. The rarest of the rest become <unk>.",
        at_least=0.98,
        at_most=1,
    )
    vocab_sample_size: int = option(
        50_000_000,
        help="The most characters to learn from. A larger corpus is sampled evenly. Each takes "
        "about 30 bytes of memory.",
        at_least=10_000,
        at_most=1_000_000_000,
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class NewVocabulary(Settings):
    new_vocab: bool | None = option(
        None,
        help="Learn a vocabulary from the text, and carry --init_checkpoint over to it: a head "
        "start in a new language. --vocab_size implies it. --nonew_vocab keeps the model's own "
        "even where that loses text.",
    )


def train_vocab(
    corpus: CorpusSettings,
    settings: VocabSettings,
    output_dir: str,
    *,
    input_weights: str | None = None,
    shrink_to_fit: bool = False,
    may_grow: bool = False,
) -> str:
    """Writes spiece.model, unless the same one is there, and returns its path.

    With `shrink_to_fit`, a small corpus gives fewer pieces than vocab_size. With `may_grow`, a
    large alphabet gives more.
    """
    output_dir = os.path.expanduser(output_dir)
    files.check_writable(output_dir, "--output_dir")
    refuse_output_among(corpus.input_file, output_dir, SentencePieceTokenizer.file_name)
    weights = parse_weights(input_weights, corpus.input_file)
    entries = files.split_list(corpus.input_file) if weights else [corpus.input_file]
    corpora = [Corpus(dataclasses.replace(corpus, input_file=entry)) for entry in entries]
    path = os.path.join(output_dir, SentencePieceTokenizer.file_name)
    if not files.exists(path):
        check_place_for(None, output_dir)
    language = language_code(corpus.language)
    is_long = sum(each.total_bytes for each in corpora) >= _LOG_FILE_FROM_BYTES
    with _logging_in(output_dir) if is_long else contextlib.nullcontext():
        sample = sample_text(corpora, weights or [1.0], settings.vocab_sample_size)
        source = _digest(sample, settings, language)
        if files.exists(path):
            _check_is_same(path, source)
            _pieces(files.read_bytes(path), path, settings.vocab_size, shrink_to_fit)
            log.info(f"{path} is already made from this text and these settings.")
            return path
        choices = Normalization(settings.do_lower_case, settings.keep_accents, language)
        normalizer = choices.normalizer(source)
        sample = normalizer.normalize(sample)
        counts = count_characters(sample)
        alphabet = choose_alphabet(counts, settings.character_coverage)
        size = size_with_room(alphabet, settings.vocab_size, may_grow)
        seconds = sum(counts.values()) / _CHARACTERS_PER_SECOND
        model = _learn(restrict(sample, alphabet), normalizer, size, seconds)
        pieces = _pieces(model, path, settings.vocab_size, shrink_to_fit)
        files.make_dirs(output_dir)
        files.write_bytes(path, model)
        log.info(f"Wrote {path}: {len(pieces):,} pieces from {sum(counts.values()):,} characters.")
        report_characters(counts, set(pieces), language)
    return path


@contextlib.contextmanager
def _logging_in(folder: str) -> Iterator[None]:
    """A refusal takes a new log away again."""
    path = os.path.join(folder, "train_vocab.log")
    is_new_log = not files.exists(path)
    with files.new_folder(folder):
        try:
            with log_to_file(path):
                yield
        except Refused:
            if is_new_log:
                files.remove(path)
            raise


def _digest(sample: Sequence[str], settings: VocabSettings, language: str | None) -> str:
    choices = (settings.vocab_size, settings.do_lower_case, settings.keep_accents, language)
    digest = hashlib.sha256(repr((*choices, float(settings.character_coverage))).encode())
    for line in sample:
        digest.update(f"{line}\n".encode())
    return digest.hexdigest()[:16]


def _check_is_same(path: str, source: str) -> None:
    try:
        record = read_record(files.read_bytes(path), path)
    except (RuntimeError, ValueError):
        record = None
    if not record or record[1] != source:
        raise Refused(
            f"{path} was made from other text or settings, and records or checkpoints may depend "
            "on it. Name another --output_dir, or move that file away."
        )


def _learn(
    lines: Iterator[str],
    normalizer: sentencepiece.SentencePieceNormalizer,
    vocab_size: int,
    expected_seconds: float,
) -> bytes:
    model = io.BytesIO()
    train = functools.partial(
        sentencepiece.SentencePieceTrainer.train,
        sentence_iterator=lines,
        model_writer=model,
        normalizer=normalizer,
        model_type="unigram",
        vocab_size=vocab_size,
        hard_vocab_limit=False,
        character_coverage=1.0,
        pad_id=0,
        unk_id=1,
        bos_id=-1,
        eos_id=-1,
        control_symbols=["[CLS]", "[SEP]", "[MASK]"],
        max_sentence_length=2**16,
        num_threads=_THREADS,
    )
    try:
        _show_time_during(train, f"Learning {vocab_size:,} pieces", expected_seconds)
    except RuntimeError as error:
        raise Refused(
            f"SentencePiece can't learn --vocab_size={vocab_size} pieces from this text ({error}). "
            "Give a larger size or more text."
        ) from None
    return with_exact_scores(model.getvalue())


def _show_time_during(work: Callable[[], object], label: str, expected_seconds: float) -> None:
    """Runs `work` in a thread of its own, so that the time shows and Ctrl-C is heard."""
    done: concurrent.futures.Future[object] = concurrent.futures.Future()

    def run() -> None:
        try:
            done.set_result(work())
        except Exception as error:
            done.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    status, started = StatusLine(), time.monotonic()
    while concurrent.futures.wait([done], timeout=1).not_done:
        elapsed = time.monotonic() - started
        left = format_duration(max(expected_seconds - elapsed, elapsed / 4, 1))
        status.show(f"{label}: {format_duration(elapsed)} so far, roughly {left} left")
    done.result()


def _pieces(model: bytes, path: str, vocab_size: int, shrink_to_fit: bool) -> list[str]:
    pieces = SentencePieceTokenizer(model, path, None, None).pieces
    if len(pieces) < vocab_size and not shrink_to_fit:
        raise Refused(
            f"--vocab_size is {vocab_size}, but this text gives at most {len(pieces)} pieces. "
            f"Give --vocab_size={len(pieces)} or less, or add text."
        )
    return pieces
