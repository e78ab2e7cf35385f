"""The model that a fine-tuning command works on: the run's own, another, or a new one."""

import contextlib
import dataclasses
from collections.abc import Iterator

import numpy as np

from albert_tpu import files
from albert_tpu.errors import Refused
from albert_tpu.finetune.head import BEAM_NULL_KERNEL, Head, head_in
from albert_tpu.finetune.settings import Places, TuningRun
from albert_tpu.finetune.stored_head import head_of
from albert_tpu.model import checkpoint
from albert_tpu.model import weights as names
from albert_tpu.model.config import AlbertConfig, is_preset, load_config
from albert_tpu.model.initial_weights import original_start
from albert_tpu.model.pretrained import Pretrained, open_pretrained
from albert_tpu.model.weights import Arrays
from albert_tpu.progress import log
from albert_tpu.text.vocabulary import Tokenizer
from albert_tpu.training.supervision.evaluation import has_best

# The original's, for every head but that of SQuAD 2.0.
_HEAD_DEVIATION = 0.02
# A new head over pooled values of at most 1 can give about this many of the labels' deviations.
_REGRESSION_REACH = 6.0


@dataclasses.dataclass(frozen=True)
class Start:
    config: AlbertConfig
    tokenizer: Tokenizer
    # None for random weights.
    model: Pretrained | None
    # Whether `model` is the run in --output_dir.
    is_own: bool
    head: Head | None

    def check_takes(self, head: Head, folder: str) -> None:
        own = self.head if self.is_own and head_in(folder) else None
        if own and (own.kind, own.labels) != (head.kind, head.labels):
            raise Refused(
                f"{folder} holds a model for {_described(own)}, and this is {_described(head)}. "
                f"Use a new --output_dir, with --init_checkpoint={folder} to build on that model."
            )

    def trained_weights(self, head: Head) -> Arrays:
        """For use as they are, so none may be missing."""
        assert self.model
        shapes = head.model_shapes(self.config)
        if any(self.model.shapes.get(name) != shape for name, shape in shapes.items()):
            raise Refused(
                f"{self.model.name} has not been trained for {_described(head)}. Add --do_train, "
                "or name a model that has."
            )
        weights = self.model.read(shapes)
        if (reordered := self._in_label_order(head, weights)) is not None:
            return reordered
        if self.head:
            self._check_order_is_known(self.head, head)
        return weights

    def _check_order_is_known(self, stored: Head, head: Head) -> None:
        """Labels of other names can be matched only where both sides number them alike."""
        assert self.model
        name, is_foreign = self.model.name, bool(self.model.transformers_config)
        if stored.kind == head.kind and _are_numbers(stored.labels):
            # The original and transformers' examples number MNLI's labels differently.
            if is_foreign and len(head.labels) > 2 and not _are_numbers(head.labels):
                raise Refused(
                    f"{name} doesn't say which output is which of {', '.join(head.labels)}. "
                    "Name them under id2label in a copy of its config.json."
                )
        # Our own runs number a table's labels by the alphabet, which means nothing.
        elif (
            stored.kind != head.kind or not _are_numbers(head.labels) or "schema" in stored.reading
        ):
            raise Refused(
                f"{name} was trained for {_described(stored)}, and this is {_described(head)}. "
                "Add --do_train, or give a table with the model's labels as --eval_file."
            )
        pairs = zip(stored.labels, head.labels, strict=False)
        if renamed := [f"{own} as {other}" for own, other in pairs if own != other]:
            log.info("The model's labels are read by their numbers: %s.", ", ".join(renamed))

    def starting_weights(self, head: Head, seed: int) -> Arrays:
        """A stored head is kept only if it is for the same labels."""
        config, own = self.config, head.own_shapes(self.config)
        body = {name: shape for name, shape in head.model_shapes(config).items() if name not in own}
        deviation = config.initializer_range if head.kind == "span_beam" else _HEAD_DEVIATION
        loaded: Arrays = {}
        if self.model:
            is_same_scale = self.head is not None and self.head.label_scale == head.label_scale
            keeps_head = is_same_scale and self._label_order(head) is not None
            loaded = self.model.load(
                body | own if keeps_head else body, names.encoder_shapes(config)
            )
            loaded = (keeps_head and self._in_label_order(head, loaded)) or loaded
        if not own.keys() <= loaded.keys():
            log.info("New, and trained from here: the head for %s.", _described(head))
        missing = {name: shape for name, shape in body.items() if name not in loaded}
        drawn = original_start(missing, config.initializer_range, seed)
        drawn |= original_start(own, deviation, seed)
        if head.label_scale != Head.label_scale:
            # At fine-tuning's rates, an output could never grow to labels such as prices.
            mean, spread = head.label_scale
            widening = max(1.0, _REGRESSION_REACH / (config.hidden_size * deviation))
            drawn[names.CLASSIFIER_BIAS] += mean
            drawn[names.CLASSIFIER_WEIGHTS] *= spread * widening
        return drawn | loaded

    def _label_order(self, head: Head) -> list[int] | None:
        """The stored head's output for each of these labels, if it is for the same ones."""
        if self.head is None or self.head.kind != head.kind:
            return None
        stored, wanted = self.head.labels, head.labels
        if sorted(stored) != sorted(wanted):
            stored, wanted = (tuple(map(str.lower, labels)) for labels in (stored, wanted))
        return list(map(stored.index, wanted)) if sorted(stored) == sorted(wanted) else None

    def _in_label_order(self, head: Head, weights: Arrays) -> Arrays | None:
        order = self._label_order(head)
        if not order:
            return None if order is None else weights
        by_label = (names.CLASSIFIER_WEIGHTS, names.CLASSIFIER_BIAS)
        return weights | {name: np.take(weights[name], order, axis=0) for name in by_label}


def _are_numbers(labels: tuple[str, ...]) -> bool:
    return all(label.removeprefix("LABEL_").isdigit() for label in labels)


def _described(head: Head) -> str:
    if not head.labels:
        return {"span": "answer spans", "span_beam": "SQuAD 2.0"}.get(head.kind, head.kind)
    more = f" and {len(head.labels) - 6} more" if len(head.labels) > 6 else ""
    return f"{head.kind} as {', '.join(head.labels[:6])}{more}"


def _has_trained(folder: str) -> bool:
    return any(checkpoint.saved_steps(folder)) or has_best(folder)


@contextlib.contextmanager
def handle_named(places: Places) -> Iterator[None]:
    """A refusal of the model cites the flag that the user gave."""
    try:
        yield
    except Refused as refusal:
        message = str(refusal)
        if places.albert_hub_module_handle and message.startswith("--init_checkpoint="):
            raise Refused(
                message.replace("init_checkpoint", "albert_hub_module_handle", 1)
            ) from None
        raise


def open_start(run: TuningRun) -> Start:
    """As in the original, a run's own checkpoints win over --init_checkpoint."""
    places, vocabulary = run.places, run.vocabulary
    if places.albert_hub_module_handle and places.init_checkpoint:
        raise Refused(
            "--albert_hub_module_handle and --init_checkpoint both name a model. Give one."
        )
    if places.albert_hub_module_handle and not files.exists(vocabulary.spm_model_file or ""):
        # Beside a handle, the original wants any value here, and uses the module's vocabulary.
        vocabulary = dataclasses.replace(vocabulary, spm_model_file=None)

    def opened(path: str) -> Pretrained:
        config = places.albert_config_file
        with handle_named(places):
            return open_pretrained(path, albert_config_file=config, vocabulary=vocabulary)

    origin, folder = places.albert_hub_module_handle or places.init_checkpoint, places.output_dir
    if _has_trained(folder):
        own = opened(folder)
        if not {names.CLASSIFIER_WEIGHTS, names.SPAN_WEIGHTS, BEAM_NULL_KERNEL} & own.shapes.keys():
            raise Refused(
                f"{folder} holds a pretraining run. Pass it as --init_checkpoint, with a new "
                "--output_dir."
            )
        # The original leaves no config or vocabulary in a run's folder.
        described = own if head_in(folder) or origin is None else opened(origin)
        head = head_in(folder) or (head_of(own) if described is own else None)
        return Start(described.config, described.tokenizer, own, True, head)
    if origin is not None:
        model = opened(origin)
        return Start(model.config, model.tokenizer, model, False, head_of(model))
    if not run.phases.do_train:
        raise Refused(
            f"{folder} holds no model. Add --do_train, or name one with --init_checkpoint."
        )
    if places.albert_config_file is None:
        raise Refused("Missing --init_checkpoint. Name the pretrained model to fine-tune.")
    config, tokenizer = load_config(places.albert_config_file), vocabulary.load()
    if is_preset(places.albert_config_file):
        config = dataclasses.replace(config, vocab_size=tokenizer.vocab_size)
    if tokenizer.vocab_size > config.vocab_size:
        raise Refused(
            f"{places.albert_config_file} has vocab_size {config.vocab_size}, but the vocabulary "
            f"has {tokenizer.vocab_size} pieces. Make them agree."
        )
    log.warning("There is no --init_checkpoint, so training starts from random weights.")
    return Start(config, tokenizer, None, False, None)
