"""The settings of record creation."""

import itertools
import math
from dataclasses import dataclass
from typing import Literal

from albert_tpu.errors import Faults, Refused
from albert_tpu.options import Settings, option

DEFAULT_EVAL_FRACTION = 0.01
# Shorter runs recur in any text.
_MIN_DUPLICATE_TOKENS = 10


def masked_share(masked_lm_budget: float) -> float:
    """The budget is a ratio of masked to unmasked text."""
    return masked_lm_budget / (1 + masked_lm_budget)


def targets_needed(length: int, masked_lm_prob: float) -> int:
    """Room for that share of a full example: at 15%, 20 of 128 tokens and 77 of 512."""
    # Rounded first, as 100 * 0.07 is a little over 7 in floating point.
    return max(1, math.ceil(round(length * masked_lm_prob, 6)))


def span_thresholds(ngram: int, favor_shorter_ngram: bool) -> list[float]:
    """Entry n - 1 is the chance of a span of at most n words."""
    weights = [1 / words for words in range(1, ngram + 1)]
    sums = list(itertools.accumulate(weights if favor_shorter_ngram else reversed(weights)))
    return [each / sums[-1] for each in sums]


@dataclass(frozen=True, kw_only=True)
class ExampleSettings(Settings):
    """With the text and the vocabulary, these decide every byte of the records."""

    max_seq_length: int = option(
        512, help="Tokens in an example, [CLS] and [SEP] included.", at_least=5, at_most=32768
    )
    max_predictions_per_seq: int | None = option(
        None,
        help="The most targets in an example. Unless given, --masked_lm_prob of --max_seq_length: "
        "20 at 128 and 77 at 512.",
        at_least=1,
        at_most=32768,
    )
    masked_lm_prob: float = option(
        0.15, help="The share of tokens that become targets.", at_least=0, at_most=1
    )
    short_seq_prob: float = option(
        0.1, help="The chance of aiming at a random shorter length.", at_least=0, at_most=1
    )
    masking: Literal["static", "dynamic"] = option(
        "static",
        help="static stores --dupe_factor masked copies of the text, in the original's format. "
        "dynamic stores the text once, and training draws new masks and order labels each epoch.",
    )
    dupe_factor: int = option(
        40,
        help="Passes over the text, each with its own pairs and masks. Static masking only.",
        at_least=1,
        at_most=10000,
    )
    do_whole_word_mask: bool = option(True, help="Mask whole words instead of single pieces.")
    ngram: int = option(3, help="The longest masked span, in words.", at_least=1, at_most=1000)
    favor_shorter_ngram: bool = option(
        True, help="Draw a span of n words with weight 1/n. Turned off, the weights are reversed."
    )
    do_permutation: bool = option(
        False,
        help="Also shuffle some spans and predict their true pieces. The records then hold twice "
        "--max_predictions_per_seq targets.",
    )
    sentence_order: bool = option(
        True,
        help="Make pairs of segments, half of them swapped. Turned off, an example is one segment "
        "with no sentence label.",
    )
    random_next_sentence: bool = option(
        False,
        help="Use BERT's task in place of sentence order: half of the second segments come from "
        "another document.",
    )
    full_sequences: bool = option(
        False,
        help="Let text run on across sentences and documents, so that examples have no padding. "
        "Needs --nosentence_order, and takes the place of --short_seq_prob.",
    )
    drop_incompressible: float = option(
        0.0,
        help="Drop passages that take over this multiple, such as 1.3, of the text's typical "
        "pieces a character: markup, tables and other scripts. 0 keeps all.",
        at_least=0,
    )
    deduplicate: int = option(
        0,
        help="Remove runs of at least this many tokens, such as 75, that occurred earlier in the "
        "text. 0 keeps all.",
        at_least=0,
        at_most=10000,
    )
    eval_fraction: float | None = option(
        None,
        help=f"The share of the text held out for evaluation: {DEFAULT_EVAL_FRACTION} with "
        "--output_dir unless given, and none with --output_file.",
        at_least=0,
        at_most=0.5,
    )
    num_shards: int | None = option(
        None,
        help="The number of training files. Unless given, one for every 128 MB.",
        at_least=1,
        at_most=99999,
    )
    random_seed: int = option(12345, help="The same text and seed give the same records.")

    def __post_init__(self) -> None:
        super().__post_init__()
        faults = Faults()
        for name in ("random_next_sentence", "do_permutation"):
            if self.masking == "dynamic" and getattr(self, name):
                faults.add(f"--{name} needs --masking=static. Drop it, or --masking=dynamic.")
        if self.random_next_sentence and not self.sentence_order:
            faults.add("--random_next_sentence makes pairs and --nosentence_order none. Drop one.")
        if self.full_sequences and self.sentence_order:
            faults.add(
                "--full_sequences makes no pairs of segments. Add --nosentence_order, or use "
                "--nofull_sequences."
            )
        if 0 < self.drop_incompressible <= 1:
            faults.add(
                f"--drop_incompressible is {self.drop_incompressible}, which would drop typical "
                "text. Give a multiple of the typical rate above 1, such as 1.3, or 0 for off."
            )
        if 0 < self.deduplicate < _MIN_DUPLICATE_TOKENS:
            faults.add(
                f"--deduplicate is {self.deduplicate}, but runs so short recur in any text. Give "
                f"at least {_MIN_DUPLICATE_TOKENS} tokens, such as 75, or 0 for off."
            )
        faults.refuse_if_any()

    @property
    def sentence_task(self) -> Literal["order", "next", "none"]:
        if not self.sentence_order:
            return "none"
        return "next" if self.random_next_sentence else "order"

    @property
    def special_tokens(self) -> int:
        return 3 if self.sentence_order else 2

    @property
    def max_text_tokens(self) -> int:
        return self.max_seq_length - self.special_tokens

    @property
    def target_cap(self) -> int:
        given = self.max_predictions_per_seq
        return given or targets_needed(self.max_seq_length, self.masked_lm_prob)

    @property
    def target_width(self) -> int:
        return self.target_cap * (2 if self.do_permutation else 1)

    @property
    def passes(self) -> int:
        return self.dupe_factor if self.masking == "static" else 1


@dataclass(frozen=True, kw_only=True)
class OutputSettings(Settings):
    """Where the records go and what makes them. None of these changes their content."""

    output_dir: str | None = option(
        None, help="A folder for the training and held-out records, vocabulary and manifest."
    )
    output_file: str | None = option(
        None, help="In place of --output_dir: comma-separated record files, filled evenly."
    )
    num_workers: int | None = option(
        None, help="Threads on this machine. Unless given, one a core.", at_least=1, at_most=1024
    )
    runner: str | None = option(
        None,
        help="Run as an Apache Beam pipeline on this runner, such as DataflowRunner. Flags not "
        "listed here then go to Beam.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.output_dir is not None and self.output_file is not None:
            raise Refused("--output_dir and --output_file are both given. Drop one.")
