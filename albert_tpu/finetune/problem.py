"""What every kind of task makes of its files: a head, and splits of examples."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, Literal, Protocol, TypeVar

from albert_tpu.errors import Refused
from albert_tpu.finetune.head import Head, Kind
from albert_tpu.finetune.sequences import Array, Encoded
from albert_tpu.finetune.settings import Phases
from albert_tpu.text.vocabulary import Tokenizer

# A model's outputs for each of a split's examples, in order. `TuningTask` has their shapes.
Outputs = Mapping[str, Array]
Part = Literal["train", "dev", "test"]
ItemsT = TypeVar("ItemsT")


@dataclasses.dataclass(frozen=True)
class Scored:
    scores: dict[str, float]
    # How often each true label (row) got each prediction (column), in the order of `labels`.
    confusion: Array | None = None
    labels: tuple[str, ...] = ()


class Split(Protocol):
    """The examples of one file, or of a share of one."""

    encoded: Encoded
    # Whether `score` can be used.
    has_labels: bool
    # The score whose highest value marks the best checkpoint.
    best_by: str
    # The settings that would change `score` for the same outputs.
    scoring_rules: str

    def describe(self, example: int) -> str:
        """Where an example came from, for a message."""

    def score(self, outputs: Outputs) -> Scored: ...

    def write_predictions(self, outputs: Outputs, folder: str) -> list[str]:
        """Writes what --do_predict leaves in a run's folder, and gives the paths."""

    def write_table(self, outputs: Outputs, path: str) -> None:
        """Writes the --output_file of `predict`."""


@dataclasses.dataclass(frozen=True)
class Problem:
    """A split is None if no phase needs it."""

    name: str
    head: Head
    training: Split | None
    evaluation: Split | None
    prediction: Split | None
    # What an epoch counts, if not the training examples.
    epoch_size: int | None = None


@dataclasses.dataclass(frozen=True)
class Context:
    """What is known while a command's files are read."""

    phases: Phases
    tokenizer: Tokenizer
    max_seq_length: int
    # Of the model in --output_dir, or else of the one to start from.
    stored_head: Head | None
    # Whether that model is the one in --output_dir.
    is_own: bool

    def kept_head(self, *kinds: Kind) -> Head | None:
        """The stored head if it is of such a kind, unless this command begins a new run."""
        head, is_new_run = self.stored_head, self.phases.do_train and not self.is_own
        if head is None or head.kind not in kinds or is_new_run:
            return None
        return dataclasses.replace(head, max_seq_length=self.max_seq_length)

    def trained_head(self, *kinds: Kind) -> Head:
        if (head := self.kept_head(*kinds)) is None:
            raise Refused(
                f"Neither --output_dir nor --init_checkpoint holds a model trained for {kinds[0]}. "
                "Train one with --train_file, or name one."
            )
        return head

    def new_head(self, kind: Kind, labels: tuple[str, ...] = (), **reading: Any) -> Head:
        return Head(kind=kind, max_seq_length=self.max_seq_length, labels=labels, reading=reading)

    def problem(
        self,
        name: str,
        head: Head,
        read: Callable[[Part], ItemsT | None],
        encode: Callable[[ItemsT], Split],
    ) -> Problem:
        """Reads all that the phases need before it tokenises any, so a bad file is told early."""
        training = read("train") if self.phases.do_train else None
        evaluation = read("dev") if self.phases.do_eval else None
        prediction = read("test") if self.phases.do_predict else None

        def split(items: ItemsT | None) -> Split | None:
            return None if items is None else encode(items)

        return Problem(name, head, split(training), split(evaluation), split(prediction))


ProblemReader = Callable[[Context], Problem]


def needed(path: str | None, flag: str, phase: str) -> str:
    if not path:
        raise Refused(f"--{phase} needs --{flag}. Name the file, or leave --{phase} out.")
    return path
