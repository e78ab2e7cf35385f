"""What a fine-tuned model predicts, and the weights that this adds to the encoder."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any, Literal

from albert_tpu.errors import Refused
from albert_tpu.model import weights as names
from albert_tpu.model.config import AlbertConfig
from albert_tpu.model.weights import Shapes
from albert_tpu.training import run_files

# span is SQuAD 1.1's head, which BERT also uses for 2.0. span_beam is the original's for 2.0.
Kind = Literal["classification", "regression", "tagging", "choice", "span", "span_beam"]

BEAM_START = "start_logits/dense"
BEAM_END_HIDDEN = "end_logits/dense_0"
BEAM_END_NORM = "end_logits/LayerNorm"
BEAM_END = "end_logits/dense_1"
BEAM_NULL_HIDDEN = "answer_class/dense_0"
BEAM_NULL_KERNEL = "answer_class/dense_1/kernel"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Head:
    kind: Kind
    max_seq_length: int
    # In the order of the outputs, for classification and tagging.
    labels: tuple[str, ...] = ()
    # The mean and deviation of a regression's labels, where they may be in any unit.
    label_scale: tuple[float, float] = (0.0, 1.0)
    # The starts, and the ends for each, that span_beam keeps.
    beam: tuple[int, int] = (5, 5)
    # How the task's files were read, so that new rows can be read the same way.
    reading: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def __str__(self) -> str:
        if not self.labels:
            return {"span": "answer spans", "span_beam": "SQuAD 2.0"}.get(self.kind, self.kind)
        more = f" and {len(self.labels) - 6} more" if len(self.labels) > 6 else ""
        return f"{self.kind} as {', '.join(self.labels[:6])}{more}"

    @property
    def finds_spans(self) -> bool:
        return self.kind in ("span", "span_beam")

    @property
    def uses_pooler(self) -> bool:
        return self.kind in ("classification", "regression", "choice")

    def own_shapes(self, config: AlbertConfig) -> Shapes:
        """The weights that no pretrained model has, under the original's names."""
        hidden = config.hidden_size
        if self.kind == "span":
            return {names.SPAN_WEIGHTS: (2, hidden), names.SPAN_BIAS: (2,)}
        if self.kind == "span_beam":
            return {
                **names.dense_shapes(BEAM_START, hidden, 1),
                **names.dense_shapes(BEAM_END_HIDDEN, 2 * hidden, hidden),
                **names.norm_shapes(BEAM_END_NORM, hidden),
                **names.dense_shapes(BEAM_END, hidden, 1),
                **names.dense_shapes(BEAM_NULL_HIDDEN, 2 * hidden, hidden),
                BEAM_NULL_KERNEL: (hidden, 1),
            }
        outputs = len(self.labels) or 1
        return {names.CLASSIFIER_WEIGHTS: (outputs, hidden), names.CLASSIFIER_BIAS: (outputs,)}

    def model_shapes(self, config: AlbertConfig) -> Shapes:
        pooler = names.pooler_shapes(config) if self.uses_pooler else {}
        return names.encoder_shapes(config) | pooler | self.own_shapes(config)

    def save(self, folder: str) -> None:
        run_files.write(folder, run_files.TASK, dataclasses.asdict(self))


def head_in(folder: str) -> Head | None:
    """The head of the fine-tuning run in `folder`, if it holds one."""
    if not (stored := run_files.read(folder, run_files.TASK)):
        return None
    try:
        return Head(
            kind=stored["kind"],
            max_seq_length=stored["max_seq_length"],
            labels=tuple(stored["labels"]),
            label_scale=tuple(stored["label_scale"]),
            beam=tuple(stored["beam"]),
            reading=stored["reading"],
        )
    except (KeyError, TypeError):
        path = os.path.join(folder, run_files.TASK)
        raise Refused(f"{path} is incomplete. Restore it from a copy of the run.") from None
