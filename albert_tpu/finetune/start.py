"""The model that a fine-tuning command works on: the run's own, another, or a new one."""

import dataclasses

import numpy as np

from albert_tpu.errors import Refused
from albert_tpu.finetune.head import BEAM_NULL_KERNEL, Head, head_in
from albert_tpu.finetune.problem import Context, Problem, ProblemReader
from albert_tpu.finetune.settings import Phases, TuningRun
from albert_tpu.finetune.stored_head import check_order_by_number, head_of, order_by_name
from albert_tpu.model import checkpoint
from albert_tpu.model import weights as names
from albert_tpu.model.config import AlbertConfig, is_preset, load_config
from albert_tpu.model.initial_weights import original_start
from albert_tpu.model.pretrained import Pretrained, open_pretrained
from albert_tpu.model.weights import Arrays
from albert_tpu.progress import log
from albert_tpu.text.vocabulary import Tokenizer
from albert_tpu.training.supervision.evaluation import best_prefix, has_best

# The original's, for every head but that of SQuAD 2.0.
_HEAD_DEVIATION = 0.02
# A new head over pooled values of at most 1 can give about this many of the labels' deviations.
_REGRESSION_REACH = 6.0


@dataclasses.dataclass(frozen=True)
class Start:
    config: AlbertConfig
    tokenizer: Tokenizer
    # None for random weights.
    model: Pretrained | None = None
    head: Head | None = None
    # Whether `model` is the run in --output_dir.
    is_own: bool = False

    @classmethod
    def of(cls, model: Pretrained) -> "Start":
        return cls(model.config, model.tokenizer, model, head_of(model))

    def read_problem(
        self, reader: ProblemReader, phases: Phases, asked_length: int | None, usual_length: int
    ) -> Problem:
        """With sequences that this model can take."""
        most = self.config.max_position_embeddings
        if asked_length and asked_length > most:
            raise Refused(
                f"--max_seq_length is {asked_length}, but the model has max_position_embeddings "
                f"{most}. Use at most that."
            )
        if self.head and self.head.reading and (self.is_own or not phases.do_train):
            usual_length = self.head.max_seq_length
        length = asked_length or min(usual_length, most)
        problem = reader(Context(phases, self.tokenizer, length, self.head, self.is_own))
        for split in filter(None, (problem.training, problem.evaluation, problem.prediction)):
            split.encoded.check_fits(self.config)
        if problem.evaluation and not problem.evaluation.has_labels:
            raise Refused("The file to score has no labels. Name another, or leave out --do_eval.")
        return problem

    def trained_weights(self, head: Head) -> Arrays:
        """For use as they are, so none may be missing."""
        assert self.model
        shapes = head.model_shapes(self.config)
        if any(self.model.shapes.get(name) != shape for name, shape in shapes.items()):
            raise Refused(
                f"{self.model.name} has not been trained for {head}. Add --do_train, or name a "
                "model that has."
            )
        order = order_by_name(self.head, head) if self.head else None
        if self.head and order is None:
            check_order_by_number(self.model, self.head, head)
        return _with_labels_in(order, self.model.read(shapes))

    def starting_weights(self, head: Head, seed: int) -> Arrays:
        """A stored head is kept only if it is for the same labels."""
        config, own = self.config, head.own_shapes(self.config)
        body = {name: shape for name, shape in head.model_shapes(config).items() if name not in own}
        order, loaded = None, {}
        if self.head and self.head.label_scale == head.label_scale:
            order = order_by_name(self.head, head)
        if self.model:
            wanted = body if order is None else body | own
            loaded = _with_labels_in(order, self.model.load(wanted, names.encoder_shapes(config)))
        if not own.keys() <= loaded.keys():
            log.info("New, and trained from here: the head for %s.", head)
        missing = {name: shape for name, shape in body.items() if name not in loaded}
        drawn = original_start(missing, config.initializer_range, seed)
        return drawn | _new_head(head, config, seed) | loaded


def _new_head(head: Head, config: AlbertConfig, seed: int) -> Arrays:
    deviation = config.initializer_range if head.kind == "span_beam" else _HEAD_DEVIATION
    drawn = original_start(head.own_shapes(config), deviation, seed)
    if head.label_scale != Head.label_scale:
        # At fine-tuning's rates, an output could never grow to labels such as prices.
        mean, spread = head.label_scale
        widening = max(1.0, _REGRESSION_REACH / (config.hidden_size * deviation))
        drawn[names.CLASSIFIER_BIAS] += mean
        drawn[names.CLASSIFIER_WEIGHTS] *= spread * widening
    return drawn


def _with_labels_in(order: list[int] | None, weights: Arrays) -> Arrays:
    by_label = (names.CLASSIFIER_WEIGHTS, names.CLASSIFIER_BIAS) if order else ()
    return weights | {name: np.asarray(weights[name])[order] for name in by_label}


def own_model(folder: str) -> str:
    """A run stands for its best checkpoint, or else its latest."""
    return best_prefix(folder) if has_best(folder) else folder


def open_start(run: TuningRun) -> Start:
    """As in the original, a run's own checkpoints win over --init_checkpoint."""
    folder, origin = run.places.output_dir, run.places.init_checkpoint
    config_file = run.places.albert_config_file

    def opened(path: str) -> Pretrained:
        return open_pretrained(path, albert_config_file=config_file, vocabulary=run.vocabulary)

    if any(checkpoint.saved_steps(folder)) or has_best(folder):
        own = opened(own_model(folder))
        if not {names.CLASSIFIER_WEIGHTS, names.SPAN_WEIGHTS, BEAM_NULL_KERNEL} & own.shapes.keys():
            raise Refused(
                f"{folder} holds a pretraining run. Pass it as --init_checkpoint, with a new "
                "--output_dir."
            )
        if head_in(folder) or origin is None:
            return dataclasses.replace(Start.of(own), is_own=True)
        # The original leaves no config or vocabulary in a run's folder.
        described = opened(origin)
        own.check_takes(described.tokenizer, run.vocabulary.path or f"the vocabulary of {origin}")
        return Start(described.config, described.tokenizer, own, is_own=True)
    if origin is not None:
        return Start.of(opened(origin))
    if not run.phases.do_train:
        raise Refused(
            f"{folder} holds no model. Add --do_train, or name one with --init_checkpoint."
        )
    if config_file is None:
        raise Refused("Missing --init_checkpoint. Name the pretrained model to fine-tune.")
    config, tokenizer = load_config(config_file), run.vocabulary.load()
    if is_preset(config_file):
        config = dataclasses.replace(config, vocab_size=tokenizer.vocab_size)
    if tokenizer.vocab_size > config.vocab_size:
        raise Refused(
            f"{config_file} has vocab_size {config.vocab_size}, but the vocabulary has "
            f"{tokenizer.vocab_size} pieces. Make them agree."
        )
    log.warning("There is no --init_checkpoint, so training starts from random weights.")
    return Start(config, tokenizer)
