"""How well a vocabulary suits a text, judged on a sample."""

import collections
import dataclasses
import re
from collections.abc import Sequence

from albert_tpu.text.languages import UNSPACED
from albert_tpu.text.vocabulary import Tokenizer

_LETTERS = re.compile(r"[^\W\d_]+")


@dataclasses.dataclass(frozen=True)
class Fit:
    # The letters that fall in unknown pieces, commonest first, and their share of all letters.
    # Signs don't count: the published vocabularies lack some that any English text has.
    lost_letters: list[str]
    lost_share: float
    # In scripts that have spaces; 0 if the text has none of these.
    pieces_per_word: float


def measure_fit(tokenizer: Tokenizer, sample: Sequence[str]) -> Fit:
    lost: collections.Counter[str] = collections.Counter()
    for line in sample:
        ids, spans = tokenizer.encode_with_spans(line)
        for start, end in spans[ids == tokenizer.special.unk]:
            lost.update(filter(str.isalpha, line[start:end]))
    runs = [run for line in sample for run in _LETTERS.findall(line)]
    words = [run for run in runs if not UNSPACED.search(run)]
    return Fit(
        lost_letters=[letter for letter, _ in lost.most_common()],
        lost_share=lost.total() / max(1, sum(map(len, runs))),
        pieces_per_word=len(tokenizer.encode_batch(words)[0]) / max(1, len(words)),
    )
