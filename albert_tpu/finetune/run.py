"""A fine-tuning command as a function: trains, scores and predicts. Each phase runs alone."""

import dataclasses
import os
from collections.abc import Callable

from albert_tpu import files
from albert_tpu.errors import GuardStop, Refused
from albert_tpu.finetune import checks, results, run_folder
from albert_tpu.finetune.data import NOT_FINITE, ScoredExamples
from albert_tpu.finetune.job import build_job, scoring_step
from albert_tpu.finetune.problems.problem import Context, Problem, ProblemReader
from albert_tpu.finetune.settings import TuningRun
from albert_tpu.finetune.start import Start
from albert_tpu.model.checkpoint import Checkpoint, step_prefix
from albert_tpu.model.pretrained import save_beside
from albert_tpu.model.warm_start import refuse_other_shapes
from albert_tpu.model.weights import Arrays
from albert_tpu.progress import log
from albert_tpu.training import run_files, starting
from albert_tpu.training.engines.devices import Devices
from albert_tpu.training.engines.engine import Engine
from albert_tpu.training.logs.run_record import earlier_recipe
from albert_tpu.training.state import GLOBAL_STEP
from albert_tpu.training.supervision import evaluation as scoring
from albert_tpu.training.supervision.checkpoint_store import CheckpointStore
from albert_tpu.training.supervision.job import Scores


def fine_tune(run: TuningRun, read_problem: ProblemReader) -> Scores:
    """Gives the scores of the model that the run stands for, if it was scored."""
    folder = run.places.output_dir
    with starting.run_log(folder) as start_log:
        devices, start = checks.open_checked(run)
        usual_length = run.usual_length
        if start.head and start.head.reading and (start.is_own or not run.phases.do_train):
            usual_length = start.head.max_seq_length
        length = checks.sequence_length(run.recipe.max_seq_length, usual_length, start.config)
        if run.phases.do_train:
            run_folder.check_nothing_is_replaced(folder, start)
        if start.is_own:
            run_folder.check_origin(run.places)
        context = Context(run.phases, start.tokenizer, length, start.head, start.is_own)
        problem = read_problem(context)
        start.check_takes(problem.head, folder)
        for split in filter(None, (problem.training, problem.evaluation, problem.prediction)):
            checks.check_split(split, start.config)
        if problem.evaluation and not problem.evaluation.has_labels:
            raise Refused("The file to score has no labels. Name another, or leave out --do_eval.")
        log.info("Using %s.", devices)
        phases = _Phases(run, start, problem, devices)
        scores = phases.train(start_log) if run.phases.do_train else phases.score_alone(start_log)
        if problem.prediction:
            phases.predict()
        return scores


@dataclasses.dataclass
class _Phases:
    run: TuningRun
    start: Start
    problem: Problem
    devices: Devices

    def __post_init__(self) -> None:
        self._folder, self._team = self.run.places.output_dir, self.devices.team
        self._store = CheckpointStore(self._folder, self.run.monitoring.keep_checkpoint_max)
        self._shapes = self.problem.head.model_shapes(self.start.config)
        self._engine: Engine
        self._scored = None
        if split := self.problem.evaluation:
            sizes = (self.run.monitoring.eval_batch_size, self.devices.replicas)
            self._scored = ScoredExamples.on(split, self.problem.head, *sizes, self.problem.best_by)

    def train(self, start_log: Callable[[], None]) -> Scores:
        start, head = self.start, self.problem.head
        job, record = build_job(self.run, start, self.problem, self._scored, self.devices)
        run_folder.check_is_continuation(
            self._folder, job, steps_are_named=bool(self.run.recipe.train_step)
        )
        is_finished = max(self._store.steps(), default=0) >= job.timetable.last_step
        if is_finished and self._best_is_by_other_scores():
            log.info("Training has finished, and its best checkpoint stays the one it chose.")
            return self.score_alone(start_log)
        schedule, data = job.step.schedule, job.training_data
        log.info(
            f"{data.num_examples:,} examples; {schedule.total_steps:,} steps of {data.batch_size} "
            f"({job.step.micro_batch_size} at a time), or "
            f"{schedule.total_steps * data.batch_size / data.num_examples:.2g} epochs; "
            f"{job.step.optimizer} at peak rate {schedule.peak_rate:.3g} after "
            f"{schedule.warmup_steps:,} steps of warm-up; seed {self.run.recipe.random_seed}."
        )
        if schedule.warmup_steps > schedule.total_steps:
            log.warning("The warm-up outlasts the run. Lower --warmup_step to reach the peak rate.")

        def on_start() -> None:
            start_log()
            save_beside(self._folder, start.config, start.tokenizer)
            head.save(self._folder)
            if not is_finished and not self._scored:
                run_folder.retire_best(self._folder)

        starting.check_numerics_if_asked(job, self.devices, self.run.execution, self.run.guards)
        self._engine = starting.start_engine(job.step, self.devices)
        starting.train([job], lambda _: self._engine, self._store, self.devices, record, on_start)
        # The others must not look for the best checkpoint while the chief is writing it.
        self._team.gather(0)
        log.info("Report: %s", os.path.join(self._folder, run_files.REPORT))
        return self._sum_up_best()

    def _best_is_by_other_scores(self) -> bool:
        data, folder = self._scored, self._folder
        return data is not None and scoring.has_best(folder) and not scoring.best_on(data, folder)

    def score_alone(self, start_log: Callable[[], None]) -> Scores:
        """Scores the checkpoints that have never been, or else the model that is in use."""
        folder, data, is_chief = self._folder, self._scored, self._team.is_chief
        step, weights = self._model_in_use()
        scorer = scoring_step(self.start, self.problem.head, self.run.execution, self.devices)
        self._engine = starting.start_engine(scorer, self.devices)
        best = scoring.best_on(data, folder) if data and self.start.is_own else None
        last_scored = results.last_scored_step(folder)
        pending = [saved for saved in self._store.steps() if saved > last_scored]
        can_compete = self.start.is_own and (best or not scoring.has_best(folder))
        self._team.gather(0)
        if is_chief:
            files.make_dirs(folder)
            start_log()
        if not data:
            return {}
        if pending and can_compete:
            evaluator = scoring.Evaluator(data, self._engine, folder, writes=is_chief)
            for saved in pending:
                stored = Checkpoint(self._store.prefix(saved)).read(self._shapes)
                evaluator.evaluate_alone(saved, stored)
            self._team.gather(0)
            return self._sum_up_best()
        table = scoring.run_over(data, self._engine, weights)
        scores = data.score(table)
        if data.best_by not in scores:
            raise GuardStop(NOT_FINITE)
        log.info("On held-out data: %s", scoring.show_scores(scores))
        if is_chief:
            data.record(folder, step, scores, best)
        return scores

    def predict(self) -> None:
        split, data = self.problem.prediction, self._scored
        assert split
        is_scored = data is not None and split is data.split
        outputs = data.outputs_of_best if data and is_scored else None
        if not self._team.gather(outputs is not None)[0]:
            sizes = (self.run.monitoring.predict_batch_size, self.devices.replicas)
            data = ScoredExamples.on(split, self.problem.head, *sizes)
            outputs = data.outputs(scoring.run_over(data, self._engine, self._model_in_use()[1]))
        if not self._team.is_chief:
            return
        assert outputs is not None
        written = split.write_predictions(outputs, self._folder)
        results.remove_prediction_scores(self._folder)
        if split.has_labels and not is_scored:
            scores = split.score(outputs).scores
            log.info("On the predicted file: %s", scoring.show_scores(scores))
            results.record_prediction_scores(self._folder, scores)
        log.info("Predictions: %s", ", ".join(written))

    def _model_in_use(self) -> tuple[int, Arrays]:
        """The run's best checkpoint, or its latest, or the model that a flag names."""
        if not self.start.is_own and not self.run.phases.do_train:
            return 0, self.start.trained_weights(self.problem.head)
        prefix = scoring.best_prefix(self._folder)
        if not scoring.has_best(self._folder):
            prefix = step_prefix(self._folder, self._store.steps()[-1])
        log.info("The model is %s.", prefix)
        stored = Checkpoint(prefix)
        refuse_other_shapes(prefix, stored.shapes, self._shapes)
        if not self._shapes.keys() <= stored.shapes.keys():
            raise Refused(f"{prefix} was trained for another task. Use another --output_dir.")
        arrays = stored.read([*self._shapes, GLOBAL_STEP])
        return int(arrays[GLOBAL_STEP]), arrays

    def _sum_up_best(self) -> Scores:
        best = results.best_scores(self._folder) if self._scored else None
        if not best:
            return {}
        log.info("Best, at step %s: %s", f"{best.step:,}", scoring.show_scores(best.scores))
        if self.problem.head.finds_spans and self._team.is_chief:
            results.record_best_step(self._folder, best.step)
        if best.only_prediction is not None:
            rate = earlier_recipe(self._folder).get("learning_rate", 0)
            log.warning(
                f"The model has learned nothing: it predicts {best.only_prediction!r} for every "
                f"example. Start again in a new --output_dir with more steps, another "
                f"--random_seed, or --learning_rate={rate / 2:.2g}."
            )
        return best.scores
