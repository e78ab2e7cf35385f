"""Turns a checked run into its record, and into the supervisor's job for each stage."""

import dataclasses
import functools

from albert_tpu.data.record_set import RecordSet
from albert_tpu.model.depth_growth import regrown, with_layers
from albert_tpu.model.flops import training_flops_per_example
from albert_tpu.model.weights import Arrays, count_parameters
from albert_tpu.optim.local_rates import rate_shares
from albert_tpu.runtime import tf
from albert_tpu.training import risks
from albert_tpu.training.engines.devices import Devices
from albert_tpu.training.logs.run_record import RunRecord, earlier_recipe
from albert_tpu.training.micro_batch import choose_micro_batch
from albert_tpu.training.pacing import TICKS_PER_SECOND
from albert_tpu.training.pretraining.data import EvaluationRecords, TrainingRecords
from albert_tpu.training.pretraining.objective import Objective
from albert_tpu.training.settings import PretrainingRun
from albert_tpu.training.stages import Stage
from albert_tpu.training.step import Step
from albert_tpu.training.supervision.job import Job
from albert_tpu.training.supervision.timetable import Timetable

_DEFAULT_EVAL_EVERY_STEPS = 5000
# A kill costs a time budget at most this share.
_SAVES_IN_A_TIME_BUDGET = 25


class JobBuilder:
    def __init__(self, run: PretrainingRun, objective: Objective, devices: Devices) -> None:
        self._run, self._objective, self._devices = run, objective, devices
        self._checked, self._course = objective.checked, objective.checked.course
        self.record = self._describe()

    def jobs(self) -> list[Job]:
        objective, devices, config = self._objective, self._devices, self._checked.config
        recipe, stages = self._course.recipe, self._course.stages
        timetable, evaluation = self._timetable(), self._evaluation_data()
        safer_range = risks.safer_initializer_range(config) if self._is_from_noise else None
        # Stages that differ only in their batch share a step, and so an engine.
        steps: dict[tuple[int, bool], Step] = {}
        jobs, watches = [], list[tuple[int, bool, int]]()
        for number, stage in enumerate(stages):
            if (kind := (stage.layers, stage.is_short)) not in steps:
                steps[kind] = self._step(stage)
            data = TrainingRecords(
                records=self._records(stage),
                reader=objective,
                batch_size=stage.batch_size,
                seed=recipe.random_seed,
                packed_for=devices.replicas if self._run.execution.pack else None,
            )
            flops = self._flops(stage)
            if data.packed_for and devices.peak_flops:
                flops *= data.fill()
            summary = (
                f"stage {number + 1} of {len(stages)}, with batch {stage.batch_size}, length "
                f"{data.records.max_seq_length} and {stage.layers} of {config.num_hidden_layers} "
                "layers."
            )
            # What moves the loss makes the guards start afresh, as for a new recipe.
            watch = (stage.batch_size, stage.is_short, stage.layers if self._is_from_noise else 0)
            if watch not in watches:
                watches.append(watch)
            job = Job(
                step=steps[kind],
                timetable=timetable,
                guards=self._run.guards,
                weight_shapes=objective.weight_shapes,
                initial_weights=objective.initial_weights,
                training_data=data,
                evaluation_data=evaluation,
                recipe_digest=self.record.recipe_digest + watches.index(watch),
                flops_per_step=flops,
                peak_flops=devices.peak_flops,
                safer_initializer_range=safer_range,
                growing_layers=stage.layers if stage.layers < config.num_hidden_layers else 0,
                regrown=functools.partial(self._regrown, stage),
                summary=summary if len(stages) > 1 else "",
            )
            jobs.append(job)
        return jobs

    def step_with(self, growing_layers: int) -> Step:
        """For scoring a checkpoint, which may be from before growth has ended."""
        last = self._course.stages[-1]
        return self._step(dataclasses.replace(last, layers=growing_layers or last.layers))

    @property
    def _is_from_noise(self) -> bool:
        recipe = self.record.recipe
        return recipe["initial_weights"] == "original" and not recipe["init_checkpoint"]

    def _regrown(self, stage: Stage, weights: Arrays, growing_layers: int) -> Arrays:
        """The original's noise is the same at any depth, and keeps its scale as layers come."""
        before, after = (
            with_layers(self._checked.config, n) for n in (growing_layers, stage.layers)
        )
        return {} if self._is_from_noise else regrown(weights, before, after)

    def _records(self, stage: Stage) -> RecordSet:
        short = self._checked.short_records
        return short if short and stage.is_short else self._checked.records

    def _shape(self, stage: Stage) -> tuple[int, int]:
        records = self._records(stage)
        return records.max_seq_length, records.max_predictions_per_seq

    def _flops(self, stage: Stage) -> float:
        costed = with_layers(self._objective.costed_config, stage.layers)
        return stage.batch_size * training_flops_per_example(costed, *self._shape(stage))

    def _micro_batch(self, stage: Stage) -> int:
        config, batch_size = self._objective.costed_config, self._course.recipe.train_batch_size
        return choose_micro_batch(
            config, batch_size, self._shape(stage), self._run.execution, self._devices
        )

    def _step(self, stage: Stage) -> Step:
        execution, guards, devices = self._run.execution, self._run.guards, self._devices
        recipe, config = self._course.recipe, with_layers(self._checked.config, stage.layers)
        rows = self._micro_batch(stage)
        widest = rows * self._records(stage).max_seq_length * config.intermediate_size
        return Step(
            task=self._objective.task(
                config,
                recompute=execution.recompute,
                skip_padding=devices.takes_any_shape,
                fuse=devices.gains_by_fusing(widest) and execution.xla is None,
                layer_drop=self._course.layer_drop,
            ),
            optimizer=recipe.optimizer,
            schedule=stage.schedule,
            rate_shares=rate_shares(config, recipe.optimizer)
            if recipe.shares_out_rate
            else self._checked.rate_shares,
            dtype=tf.as_dtype(devices.precision),
            micro_batch_size=rows,
            skip_unusable=guards.mode("nonfinite") != "off",
            skip_spikes=guards.mode("spike") == "on",
            beta_2=recipe.adam_beta2,
            clip_norm=recipe.clip_norm,
            xla=devices.xla,
            packed=execution.pack,
            scoring_micro_batch_size=self._micro_batch(self._course.stages[-1]),
        )

    def _evaluation_data(self) -> EvaluationRecords:
        """The training records stand in where there are no held-out ones, as in the original."""
        checked, monitoring, replicas = self._checked, self._run.monitoring, self._devices.replicas
        scored = checked.held_out or dataclasses.replace(checked.records, drawn_share=None)
        return EvaluationRecords(
            records=scored,
            reader=self._objective,
            task=self._objective.task(checked.config),
            # Rounded up, since padding makes any size give the same scores.
            batch_size=-(-monitoring.eval_batch_size // replicas) * replicas,
            max_batches=monitoring.max_eval_steps,
            is_held_out=set(scored.paths).isdisjoint(checked.records.paths),
        )

    def _timetable(self) -> Timetable:
        inputs, monitoring, pacing = self._run.inputs, self._run.monitoring, self._course.pacing
        interval, save_every_secs = monitoring.eval_every_steps, monitoring.save_checkpoints_secs
        is_asked_for = inputs.do_eval or bool(interval) or inputs.eval_file is not None
        if interval is None:
            interval = _DEFAULT_EVAL_EVERY_STEPS if self._checked.held_out else 0
        if pacing.is_timed:
            budget_secs = pacing.total_ticks / TICKS_PER_SECOND
            save_every_secs = min(save_every_secs, budget_secs / _SAVES_IN_A_TIME_BUDGET)
        return Timetable(
            pacing=pacing,
            log_every=monitoring.log_every_steps,
            save_every=monitoring.save_checkpoints_steps,
            save_every_secs=save_every_secs,
            evaluate_every=interval,
            evaluate_at_end=is_asked_for,
            stage_starts=tuple(stage.start for stage in self._course.stages[1:]),
            stage_costs=tuple(map(self._flops, self._course.stages)),
        )

    def _describe(self) -> RunRecord:
        run, checked, devices, as_dict = self._run, self._checked, self._devices, dataclasses.asdict
        records, origin = checked.records, run.inputs.init_checkpoint
        if checked.saved_step:
            origin = earlier_recipe(run.inputs.output_dir).get("init_checkpoint")
        recipe = {
            **as_dict(self._course.recipe),
            **as_dict(self._course.staging),
            "train_masked_lm_prob": records.drawn_share,
            **checked.config.as_json(),
            **self._objective.recipe,
            "records": records.fingerprint,
            "short_records": checked.short_records and checked.short_records.fingerprint,
            "init_checkpoint": origin,
        }
        if self._course.recipe.goes_by_time:
            del recipe["num_train_steps"], recipe["num_warmup_steps"]
        groups = (run.inputs, run.vocabulary, run.execution, run.monitoring, run.guards)
        settings = {name: value for group in groups for name, value in as_dict(group).items()} | {
            "engine": devices.engine,
            "precision": devices.precision,
            "micro_batch_size": self._micro_batch(self._course.stages[-1]),
            "max_seq_length": records.max_seq_length,
            "max_predictions_per_seq": records.max_predictions_per_seq,
        }
        facts = {
            "device": devices.kind,
            "replicas": devices.replicas,
            "parameters": count_parameters(self._objective.weight_shapes),
            "training_records": records.num_records,
            "held_out_records": checked.held_out.num_records if checked.held_out else 0,
            "masking": records.masking,
            "vocabulary": checked.vocabulary_info and as_dict(checked.vocabulary_info),
            **self._objective.facts,
        }
        return RunRecord(recipe, settings, facts)
