"""Assembles the supervisor's jobs for a phoneme run that has passed its checks."""

import dataclasses
from typing import Any

from albert_tpu.data.phonemes.input import PhonemeInput
from albert_tpu.data.phonemes.records import PhonemeManifest
from albert_tpu.data.phonemes.settings import PhonemeSettings
from albert_tpu.data.record_set import RecordSet
from albert_tpu.model.config import AlbertConfig
from albert_tpu.model.weights import count_parameters
from albert_tpu.runtime import tf
from albert_tpu.training import risks
from albert_tpu.training.engines.devices import Devices
from albert_tpu.training.logs.run_record import RunRecord
from albert_tpu.training.phonemes import model
from albert_tpu.training.phonemes.task import PhonemeTask
from albert_tpu.training.pretraining.data import EvaluationRecords, TrainingRecords
from albert_tpu.training.pretraining.job import describe_run
from albert_tpu.training.pretraining.preflight import Checked
from albert_tpu.training.settings import PretrainingRun
from albert_tpu.training.staged_jobs import Material, staged_jobs
from albert_tpu.training.supervision.job import Job

MASK_FLAGS = ("word_mask_prob", "replace_prob", "phoneme_mask_prob")


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Training(TrainingRecords):
    source: PhonemeInput

    def _unpacked(self, cursor: int, shard: tuple[int, int]) -> tf.data.Dataset:
        return self.source.training(self.seed, cursor, shard)


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Evaluation(EvaluationRecords):
    source: PhonemeInput

    def batches(self, shard: tuple[int, int]) -> tf.data.Dataset:
        return self.source.evaluation(self.max_batches, shard)


def build_jobs(
    run: PretrainingRun,
    settings: PhonemeSettings,
    checked: Checked,
    manifest: PhonemeManifest,
    devices: Devices,
    origin: str | None,
) -> tuple[list[Job], RunRecord]:
    """`origin` is the --init_checkpoint that the run started from."""
    config, recipe, classes = checked.config, checked.course.recipe, manifest.word_classes
    shapes, length = model.phoneme_model_shapes(config, classes), checked.records.max_seq_length
    mask_id, costed = manifest.tokenizer.special.mask, model.of_equal_cost(config, classes)

    def task(stage_config: AlbertConfig, **options: Any) -> PhonemeTask:
        return PhonemeTask(
            dataclasses.replace(config, num_hidden_layers=stage_config.num_hidden_layers),
            classes,
            token_counts=model.symbol_counts(config, manifest),
            mask_id=mask_id,
            **options,
        )

    def reading(records: RecordSet, batch_size: int) -> dict[str, Any]:
        sized = {"records": records, "batch_size": batch_size}
        source = PhonemeInput(
            records=records, batch_size=batch_size, settings=settings, mask_id=mask_id
        )
        return sized | {"source": source, "masked_lm_budget": 0.0, "vocabulary": None}

    eval_batch_size = -(-run.monitoring.eval_batch_size // devices.replicas) * devices.replicas
    is_from_noise = recipe.initial_weights == "original" and not origin
    material = Material(
        config=costed,
        weight_shapes=shapes,
        initial_weights=lambda: (
            model.starting_weights(config, manifest, recipe) | checked.loaded_weights
        ),
        task=task,
        training_data=lambda stage: _Training(
            **reading(checked.records, stage.batch_size), seed=recipe.random_seed
        ),
        example_shape=lambda _: (length, length),
        evaluation_data=_Evaluation(
            **reading(checked.held_out or checked.records, eval_batch_size),
            task=task(config),
            max_batches=run.monitoring.max_eval_steps,
            is_held_out=bool(checked.held_out),
        ),
        has_held_out=bool(checked.held_out),
        safer_initializer_range=risks.safer_initializer_range(config) if is_from_noise else None,
    )

    plain = describe_run(run, checked, devices, origin)
    own = {name: getattr(settings, name) for name in MASK_FLAGS} | {"word_classes": classes}
    facts = {"parameters": count_parameters(shapes), **manifest.statistics}
    facts["unknown_symbols"] = sum(facts["unknown_symbols"].values())
    record = RunRecord({**plain.recipe, **own}, plain.settings, {**plain.facts, **facts})
    jobs = staged_jobs(run, checked.course, material, devices, record.recipe_digest)
    micro_batch = {"micro_batch_size": jobs[-1].step.micro_batch_size}
    return jobs, dataclasses.replace(record, settings={**plain.settings, **micro_batch})
