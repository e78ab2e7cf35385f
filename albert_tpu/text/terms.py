"""Adds a field's terms to a vocabulary. The old pieces keep their ids."""

import dataclasses
import re
from collections.abc import Iterable, Sequence

import sentencepiece

from albert_tpu import files
from albert_tpu.errors import Refused
from albert_tpu.options import Settings, option
from albert_tpu.progress import log
from albert_tpu.text import lines
from albert_tpu.text.languages import UNSPACED
from albert_tpu.text.model_proto import SCORE_STEP, ModelProto, Piece, PieceType, with_pieces
from albert_tpu.text.sentence_piece import WORD_MARKER, SentencePieceTokenizer
from albert_tpu.text.tokenizer import parse_vocabulary
from albert_tpu.text.vocabulary import Tokenizer
from albert_tpu.text.word_piece import WordPieceTokenizer, clean

MAX_TERMS_BYTES = 4 * 2**20
MAX_TERM_CHARACTERS = 100
# A comma between digits belongs to the term, as in 1,25-dihydroxyvitamin.
_COLUMN_BREAK = re.compile(r"[\t;|]|,(?!\d)|(?<!\d),")
# A comment, the fence of pasted text, or the note on separators that Excel reads.
_NOT_A_TERM = re.compile(r"#\s|```|sep=.?$")
_SHOWN = 8


@dataclasses.dataclass(frozen=True, kw_only=True)
class Terms(Settings):
    add_terms: str | None = option(
        None,
        help="A text file with a term on each line. Each of their words becomes one piece in the "
        "vocabulary of --init_checkpoint.",
    )


def read_terms(path: str) -> list[str]:
    if not files.exists(path) or files.is_dir(path):
        raise Refused(f"--add_terms={path} is not a file. Name one with a term on each line.")
    if files.size(path) > MAX_TERMS_BYTES:
        raise Refused(f"{path} is over {MAX_TERMS_BYTES >> 20} MB. Is it the list of terms?")
    content = files.read_bytes(path)
    try:
        text = lines.clean(content.decode(lines.encoding_of(content, None)))
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise Refused(f"{path} is not text in UTF-8 or UTF-16. Save it so, a term on each line.")
    terms = []
    for number, line in enumerate(re.split("\r\n?|\n", text), start=1):
        if _NOT_A_TERM.match(line):
            continue
        cells = [cell for part in _COLUMN_BREAK.split(line) if (cell := part.strip(' "\x1a'))]
        if len(cells) > 1 or len("".join(cells)) > MAX_TERM_CHARACTERS:
            fault = "several columns" if cells[1:] else f"over {MAX_TERM_CHARACTERS} characters"
            raise Refused(
                f"Line {number} of {path} has {fault} ({line[:40]!r}). Keep one term on each line."
            )
        terms += cells
    if not terms:
        raise Refused(f"{path} has no terms. Write one on each line.")
    return terms


def with_terms(tokenizer: Tokenizer, terms: Sequence[str]) -> Tokenizer:
    """Words that are one piece already are passed over."""
    if isinstance(tokenizer, WordPieceTokenizer):
        words = tokenizer.spell("".join(map(clean, " ".join(terms)))).split()
        added = "".join(f"{word}\n" for word in _new(words, tokenizer))
        content = tokenizer.file_bytes + added.encode()
    else:
        assert isinstance(tokenizer, SentencePieceTokenizer)
        content = _with_sentence_pieces(tokenizer, terms)
    extended = parse_vocabulary(
        content, tokenizer.file_name, tokenizer.do_lower_case, tokenizer.keep_accents
    )
    new = [piece.lstrip(WORD_MARKER) for piece in extended.pieces[tokenizer.vocab_size :]]
    shown = ", ".join(new[:_SHOWN]) + (", ..." if new[_SHOWN:] else "")
    log.info("New pieces for %d terms: %d (%s).", len(terms), len(new), shown or "all were known")
    return extended


def _new(pieces: Iterable[str], tokenizer: Tokenizer) -> list[str]:
    known = set(tokenizer.pieces)
    return [piece for piece in dict.fromkeys(pieces) if piece and piece not in known]


def _with_sentence_pieces(tokenizer: SentencePieceTokenizer, terms: Sequence[str]) -> bytes:
    model = ModelProto(tokenizer.file_bytes)
    if not model.is_unigram:
        raise Refused(
            "Terms can't be added to this SentencePiece model, which is not of the unigram type. "
            "Leave out --add_terms."
        )
    processor = sentencepiece.SentencePieceProcessor(model_proto=tokenizer.file_bytes)
    words = []
    for term in terms:
        normalized = processor.normalize(tokenizer.prepared(term))
        for word in re.findall(f"[^{WORD_MARKER}]+", normalized):
            # Without its marker, a term would also be found in the middle of other words.
            words.append(word if UNSPACED.match(word) else WORD_MARKER + word)
    lowest = min(piece.score for piece in model.pieces if piece.type == PieceType.NORMAL)

    def scored(piece: str) -> Piece:
        # Just above its old pieces together, so that it wins only where they stood. The margin
        # grows faster than the length, so that a term also beats shorter terms inside it.
        old = sum(model.pieces[index].score for index in old_pieces(tokenizer, piece))
        return Piece(piece, max(old, lowest) + len(piece) ** 2 * SCORE_STEP)

    return with_pieces(tokenizer.file_bytes, [*model.pieces, *map(scored, _new(words, tokenizer))])


def extends(new: Tokenizer, old: Tokenizer) -> bool:
    """Whether each id of `old` means the same in `new`."""
    return new.pieces[: old.vocab_size] == old.pieces


def old_pieces(old: Tokenizer, piece: str) -> list[int]:
    """The ids that stood for a piece before it was added."""
    ids = old.encode(piece.removeprefix(WORD_MARKER).removeprefix("##"))
    if ids and old.pieces[ids[0]] == WORD_MARKER and not piece.startswith(WORD_MARKER):
        del ids[0]
    return ids or [old.special.unk]
