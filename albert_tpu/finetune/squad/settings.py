"""The flags of the SQuAD commands: their files, windows and answers."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from albert_tpu.errors import Refused
from albert_tpu.finetune.sequences import Pieces
from albert_tpu.finetune.squad.reading import Question
from albert_tpu.finetune.squad.windows import SPECIAL_PIECES, USUAL_STRIDE
from albert_tpu.options import Settings, option
from albert_tpu.text.vocabulary import Tokenizer

_ANSWERS_THAT_FIT = 0.99


@dataclasses.dataclass(frozen=True, kw_only=True)
class SquadFiles(Settings):
    train_file: str | None = option(None, help="SQuAD JSON to train on.")
    predict_file: str | None = option(
        None, help="SQuAD JSON to answer. If it has answers, they pick the best checkpoint."
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Beam(Settings):
    start_n_top: int = option(5, at_least=1, at_most=64, help="Starts of an answer to follow up.")
    end_n_top: int = option(5, at_least=1, at_most=64, help="Ends to keep for each start.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class SpanSettings(Settings):
    doc_stride: int | None = option(
        None,
        help=f"Pieces from one window of a long passage to the next. Unless given, {USUAL_STRIDE} "
        "or half a window, whichever is less.",
        at_least=1,
    )
    max_query_length: int | None = option(
        None, help="The most pieces of a question to read. Unless given, half a window.", at_least=1
    )
    n_best_size: int = option(
        20, help="The starts, ends and answers to keep for each question.", at_least=1
    )
    max_answer_length: int = option(
        30,
        help="The most pieces in an answer. Unless given, raised to fit 99% of training's.",
        at_least=1,
    )
    version_2_with_negative: bool = option(
        False,
        help="Some questions have no answer, as in SQuAD 2.0. Unless given, on if training has "
        "such questions.",
    )
    null_score_diff_threshold: float | None = option(
        None,
        help="Give no answer when a question's null odds pass this; by default 0. Scores show "
        "the best value for their file as tuned_threshold.",
    )

    @classmethod
    def suited_to(cls, training: Sequence[Question], tokenizer: Tokenizer) -> dict[str, Any]:
        """The defaults with which a model can give the answers that it is trained on."""
        texts = [question.answers[0] for question in training if question.answers]
        lengths = Pieces.of(texts, tokenizer).lengths if texts else [0]
        usual = int(np.quantile(lengths, _ANSWERS_THAT_FIT, method="higher"))
        return {
            "max_answer_length": max(cls.max_answer_length, usual),
            "version_2_with_negative": len(texts) < len(training),
        }

    def query_length(self, max_seq_length: int) -> int:
        most = self.max_query_length or max(1, (max_seq_length - SPECIAL_PIECES) // 2)
        if max_seq_length <= (taken := most + SPECIAL_PIECES):
            raise Refused(
                f"--max_seq_length={max_seq_length} leaves no room for the passage beside "
                f"--max_query_length={most} and {SPECIAL_PIECES} special tokens. "
                f"Raise it above {taken}, or lower --max_query_length."
            )
        return most
