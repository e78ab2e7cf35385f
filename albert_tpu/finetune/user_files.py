"""The files of a task that the user brings, and which of their examples each phase gets."""

import dataclasses
import hashlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from albert_tpu.errors import Refused
from albert_tpu.finetune.problem import Context, Part, needed
from albert_tpu.finetune.settings import Phases
from albert_tpu.finetune.tables.holding_out import Example, hold_out
from albert_tpu.options import Settings, option
from albert_tpu.progress import log

Item = TypeVar("Item", bound=Example)
_PHASES = ("do_train", "do_eval", "do_predict")


@dataclasses.dataclass(frozen=True, kw_only=True)
class UserFiles(Settings):
    train_file: str | None = option(None, help="Labelled examples to train on.")
    eval_file: str | None = option(
        None, help="Labelled examples to score. By default, a share of --train_file."
    )
    predict_file: str | None = option(None, help="Examples to predict, with or without labels.")
    eval_fraction: float = option(
        0.1, at_least=0, at_most=0.5, help="The share to hold out if there is no --eval_file."
    )

    def default_phases(self, given: Mapping[str, Any]) -> dict[str, bool]:
        """Each runs whose file is named. --train_file alone can also serve only to be scored."""
        if any(given.get(phase) for phase in _PHASES):
            return {"do_eval": bool(self.eval_file), "do_predict": bool(self.predict_file)}
        holds_out = bool(self.train_file and self.eval_fraction)
        wanted = (self.train_file, self.eval_file or holds_out, self.predict_file)
        return dict(zip(_PHASES, map(bool, wanted), strict=True))

    def reads_training_file(self, phases: Phases) -> bool:
        if phases.do_train:
            needed(self.train_file, "train_file", "do_train")
        if phases.do_eval and not (self.train_file and self.eval_fraction):
            needed(self.eval_file, "eval_file", "do_eval")
        if phases.do_predict:
            needed(self.predict_file, "predict_file", "do_predict")
        return phases.do_train or (phases.do_eval and not self.eval_file)

    def divide(
        self, items: list[Item], phases: Phases, *, by_label: bool
    ) -> tuple[list[Item], list[Item]]:
        """Holds out the same share whichever phases run, so that a later one is still fair."""
        if self.eval_file or not self.eval_fraction:
            return items, []
        training, held_out = hold_out(items, self.eval_fraction, by_label=by_label)
        if not held_out:
            problem = f"{self.train_file} has too few different texts"
            if not phases.do_train:
                raise Refused(f"{problem} to hold some out. Add more, or give --eval_file.")
            log.warning("%s, so none is held out. To score the model, give --eval_file.", problem)
            return items, []
        log.info(f"There is no --eval_file, so {len(held_out):,} of {len(items):,} are held out.")
        return training, held_out

    def parts(
        self, training: list[Item], held_out: list[Item], read: Callable[[str, bool], list[Item]]
    ) -> Callable[[Part], list[Item] | None]:
        """`read` takes a path, and whether that file is to be scored."""

        def items(part: Part) -> list[Item] | None:
            if part == "train":
                return training
            if part == "test":
                return read(str(self.predict_file), False)
            return read(self.eval_file, True) if self.eval_file else held_out or None

        return items


def checked_share(held_out: Sequence[Example], context: Context) -> str:
    """A digest for the model to keep: only the share that it had is known to be unseen."""
    wordings = "\n".join(sorted(example.wording for example in held_out))
    digest = hashlib.sha256(wordings.encode(errors="replace")).hexdigest()[:16]
    stored = context.stored_head.reading.get("held_out") if context.stored_head else None
    if (
        held_out
        and stored not in (None, digest)
        and (context.is_own or not context.phases.do_train)
    ):
        raise Refused(
            "Training held out other examples than these, so the model may have seen them. Give "
            "the --train_file and --eval_fraction that it had, or --eval_file."
        )
    return digest
