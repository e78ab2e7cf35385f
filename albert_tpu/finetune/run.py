"""A fine-tuning command as a function: trains, scores and predicts. Each phase runs alone."""

import dataclasses
import os
from collections.abc import Callable

from albert_tpu import files
from albert_tpu.errors import Faults
from albert_tpu.finetune import run_folder, scoring
from albert_tpu.finetune.job import announce, build_job, scoring_engine
from albert_tpu.finetune.problem import Problem, ProblemReader, Split
from albert_tpu.finetune.scoring import ScoredExamples
from albert_tpu.finetune.settings import TuningRun
from albert_tpu.finetune.start import Start, open_start, own_model
from albert_tpu.model.checkpoint import Checkpoint
from albert_tpu.model.pretrained import open_pretrained, save_beside
from albert_tpu.model.weights import Arrays
from albert_tpu.progress import log
from albert_tpu.training import run_files, starting
from albert_tpu.training.batch_layout import check_train_batch
from albert_tpu.training.engines.devices import Devices, open_devices
from albert_tpu.training.engines.engine import Engine
from albert_tpu.training.logs.run_record import earlier_recipe
from albert_tpu.training.state import GLOBAL_STEP
from albert_tpu.training.supervision.checkpoint_store import CheckpointStore
from albert_tpu.training.supervision.evaluation import (
    Evaluator,
    append_results,
    best_on,
    has_best,
    show_scores,
)
from albert_tpu.training.supervision.job import Scores


def fine_tune(run: TuningRun, reader: ProblemReader) -> Scores:
    """Gives the scores of the model that the run stands for, if it was scored."""
    folder = run.places.output_dir
    with starting.run_log(folder) as start_log:
        devices, start = _open(run)
        if run.phases.do_train:
            run_folder.check_nothing_is_replaced(folder, start)
        if start.is_own:
            run_folder.check_origin(run.places)
        problem = start.read_problem(
            reader, run.phases, run.recipe.max_seq_length, run.usual_length
        )
        if start.is_own:
            run_folder.check_is_same_task(folder, problem.head)
        log.info("Using %s.", devices)
        phases = _Phases(run, start, problem, devices, start_log)
        with devices.team.leaving_together():
            scores = phases.train() if run.phases.do_train else phases.score_alone()
            if problem.prediction:
                phases.predict(problem.prediction)
        return scores


def _open(run: TuningRun) -> tuple[Devices, Start]:
    """Refuses with all that is wrong at once."""
    folder, execution, faults = run.places.output_dir, run.execution, Faults()
    batch_size = run.recipe.train_batch_size if run.phases.do_train else None
    if execution.use_tpu:
        # This process reads the model and the examples, so the pod's hosts needn't reach them.
        starting.check_tpu_flags(execution, {"output_dir": folder}, batch_size, faults)
        faults.refuse_if_any()
    with faults.collect():
        files.check_writable(folder, "--output_dir")
    with faults.collect():
        devices = open_devices(execution, folder, lengths_vary=True)
        starting.leave_talking_to_chief(devices)
        if batch_size:
            check_train_batch(batch_size, devices.replicas, execution.micro_batch_size)
    with faults.collect():
        start = open_start(run)
    faults.refuse_if_any()
    return devices, start


@dataclasses.dataclass
class _Phases:
    run: TuningRun
    start: Start
    problem: Problem
    devices: Devices
    start_log: Callable[[], None]

    def __post_init__(self) -> None:
        self._folder, self._team = self.run.places.output_dir, self.devices.team
        self._store = CheckpointStore(self._folder, self.run.monitoring.keep_checkpoint_max)
        split, size = self.problem.evaluation, self.run.monitoring.eval_batch_size
        self._scored = self._examples(split, size) if split else None
        # That of the first phase, so that a later one builds no graph again.
        self._engine: Engine

    def train(self) -> Scores:
        run, folder, data = self.run, self._folder, self._scored
        job, record = build_job(run, self.start, self.problem, data, self.devices)
        run_folder.check_is_continuation(folder, job, steps_are_named=bool(run.recipe.train_step))
        is_finished = max(self._store.steps(), default=0) >= job.timetable.last_step
        if is_finished and data and has_best(folder) and not best_on(data, folder):
            log.info("Training has finished, and its best checkpoint stays the one it chose.")
            return self.score_alone()
        announce(job, run.recipe.random_seed)

        def on_start() -> None:
            self.start_log()
            save_beside(folder, self.start.config, self.start.tokenizer)
            self.problem.head.save(folder)
            if not is_finished and not data:
                run_folder.retire_best(folder)

        starting.check_numerics_if_asked(job, self.devices, run.execution, run.guards)
        self._engine = starting.start_engine(job.step, self.devices)
        starting.train([job], lambda _: self._engine, self._store, self.devices, record, on_start)
        log.info("Report: %s", os.path.join(folder, run_files.REPORT))
        return self._sum_up_best()

    def score_alone(self) -> Scores:
        """Scores the checkpoints that have never been, or else the model that is in use."""
        folder, data, is_chief = self._folder, self._scored, self._team.is_chief
        step, weights = self._model_in_use()
        head, execution = self.problem.head, self.run.execution
        self._engine = scoring_engine(self.start, head, execution, self.devices)
        best = best_on(data, folder) if data and self.start.is_own else None
        can_compete = self.start.is_own and (best or not has_best(folder))
        last_scored = scoring.last_scored_step(folder)
        pending = [saved for saved in self._store.steps() if saved > last_scored]
        # No process may write before all have looked at the folder.
        self._team.gather(0)
        if is_chief:
            files.make_dirs(folder)
            self.start_log()
        if not data:
            return {}
        if pending and can_compete:
            evaluator = Evaluator(data, self._engine, folder, writes=is_chief)
            for saved in pending:
                stored = Checkpoint(self._store.prefix(saved)).read(weights.keys())
                evaluator.evaluate_alone(saved, stored)
            return self._sum_up_best()
        _, scores = data.run(self._engine, weights)
        log.info("On held-out data: %s", show_scores(scores))
        if is_chief:
            data.record(folder, step, scores, best)
        return scores

    def predict(self, split: Split) -> None:
        is_scored, scores = split is self.problem.evaluation, None
        outputs = self._scored.outputs_of_best if self._scored and is_scored else None
        if not self._team.gather(outputs is not None)[0]:
            data = self._examples(split, self.run.monitoring.predict_batch_size)
            outputs, scores = data.run(self._engine, self._model_in_use()[1])
        if not self._team.is_chief:
            return
        assert outputs is not None
        written = split.write_predictions(outputs, self._folder)
        new_scores = scores if split.has_labels and not is_scored else None
        scoring.record_prediction_scores(self._folder, new_scores)
        if new_scores:
            log.info("On the predicted file: %s", show_scores(new_scores))
        log.info("Predictions: %s", ", ".join(written))

    def _examples(self, split: Split, batch_size: int) -> ScoredExamples:
        return ScoredExamples(split, self.problem.head, batch_size, self.devices.replicas)

    def _model_in_use(self) -> tuple[int, Arrays]:
        """With its step, which is 0 for a model that a flag names."""
        head = self.problem.head
        if not self.start.is_own and not self.run.phases.do_train:
            return 0, self.start.trained_weights(head)
        # Opened again, since training or scoring may have found a better checkpoint.
        model = open_pretrained(own_model(self._folder))
        log.info("The model is %s.", model.name)
        weights = dataclasses.replace(self.start, model=model, head=head).trained_weights(head)
        return int(Checkpoint(model.name).read([GLOBAL_STEP])[GLOBAL_STEP]), weights

    def _sum_up_best(self) -> Scores:
        # The others must not look for the best checkpoint while the chief is writing it.
        self._team.gather(0)
        best = scoring.best_scores(self._folder) if self._scored else None
        if not best:
            return {}
        log.info("Best, at step %s: %s", f"{best.step:,}", show_scores(best.scores))
        if self.problem.head.finds_spans and self._team.is_chief:
            append_results(self._folder, {}, f"best perf happened at step: {best.step}\n")
        if best.only_prediction is not None:
            rate = earlier_recipe(self._folder).get("learning_rate", 0)
            log.warning(
                f"The model has learned nothing: it predicts {best.only_prediction!r} for every "
                f"example. Start again in a new --output_dir with more steps, another "
                f"--random_seed, or --learning_rate={rate / 2:.2g}."
            )
        return best.scores
