"""`run_pretraining` as a function: checks, trains and evaluates."""

import functools
import os
from collections.abc import Callable

from albert_tpu import files
from albert_tpu.data.record_set import RecordSet
from albert_tpu.errors import Faults, Refused
from albert_tpu.model.config import CONFIG_NAME, AlbertConfig, save_config
from albert_tpu.model.depth_growth import GROWING_LAYERS
from albert_tpu.model.weights import Arrays, Shapes
from albert_tpu.training import run_files, starting
from albert_tpu.training.batch_layout import check_ramp, check_train_batch
from albert_tpu.training.engines.devices import open_devices, tpu_size
from albert_tpu.training.engines.hosts import find_placement
from albert_tpu.training.logs.run_record import earlier_recipe
from albert_tpu.training.pretraining.briefing import brief
from albert_tpu.training.pretraining.jobs import JobBuilder
from albert_tpu.training.pretraining.objective import AlbertObjective, Objective
from albert_tpu.training.pretraining.run_vocabulary import find_vocabulary
from albert_tpu.training.settings import PretrainingRun
from albert_tpu.training.supervision.checkpoint_store import CheckpointStore
from albert_tpu.training.supervision.evaluation import Evaluator, evaluate_saved
from albert_tpu.training.supervision.job import Scores

# Opens a run's files, and refuses with its own faults and those already found.
OpenObjective = Callable[[PretrainingRun, Faults], Objective]


def run_pretraining(run: PretrainingRun, open_objective: OpenObjective = AlbertObjective) -> Scores:
    """Gives the scores of the last evaluation; none if there was none."""
    folder, faults = run.inputs.output_dir, Faults()
    log_name = run_files.LOG if run.inputs.do_train else run_files.EVALUATION_LOG
    with starting.run_log(folder, log_name) as start_log:
        if run.execution.use_tpu:
            check_before_connecting(run, faults)
            faults.refuse_if_any()
        if not run.inputs.do_train and find_placement().size > 1:
            raise Refused("Evaluation with --nodo_train runs in one process. Start just one.")
        with faults.collect():
            devices = open_devices(run.execution, folder)
            check_batch(run, devices.replicas, faults)
        objective = open_objective(run, faults)
        starting.leave_talking_to_chief(devices)

        checked, builder = objective.checked, JobBuilder(run, objective, devices)
        jobs, record = builder.jobs(), builder.record
        last, store = jobs[-1], CheckpointStore(folder, run.monitoring.keep_checkpoint_max)
        brief(run, checked, devices, record, last)

        def on_start() -> None:
            """With these beside them, the checkpoints can be used with no other flag."""
            start_log()
            _save_config(folder, checked.config)
            objective.save_beside(folder)

        engines = starting.engines_on(devices)
        if run.inputs.do_train:
            starting.check_numerics_if_asked(last, devices, run.execution, run.guards)
            with devices.team.leaving_together():
                return starting.train(jobs, engines, store, devices, record, on_start)

        # This takes no lock, so that it can follow a run that another process is training.
        files.make_dirs(folder)
        start_log()
        step_with = functools.cache(builder.step_with)

        def evaluate(step: int, arrays: Arrays) -> Scores:
            assert last.evaluation_data
            engine = engines(step_with(int(arrays.get(GROWING_LAYERS, 0))))
            evaluator = Evaluator(last.evaluation_data, engine, folder, writes=True)
            return evaluator.evaluate_alone(step, arrays)

        if checked.loaded_weights and checked.saved_step is None:
            return evaluate(0, last.initial_weights())
        if checked.saved_step is None:
            store = _AwaitedRun(run, checked.records)
        return evaluate_saved(last, store, run.monitoring.eval_wait_secs, evaluate)


class _AwaitedRun(CheckpointStore):
    """A run that has not begun, so that its vocabulary can be checked only with a checkpoint."""

    def __init__(self, run: PretrainingRun, records: RecordSet) -> None:
        super().__init__(run.inputs.output_dir, run.monitoring.keep_checkpoint_max)
        self._vocabulary, self._records = run.vocabulary, records

    def read(self, step: int, weight_shapes: Shapes) -> Arrays:
        find_vocabulary(self._vocabulary, [self._records], None, self.folder)
        return super().read(step, weight_shapes)


def check_batch(run: PretrainingRun, replicas: int, faults: Faults) -> None:
    if run.inputs.do_train:
        with faults.collect():
            check_train_batch(run.recipe.train_batch_size, replicas, run.execution.micro_batch_size)
        with faults.collect():
            check_ramp(run.staging.batch_sizes(run.recipe.train_batch_size), replicas)


def check_before_connecting(run: PretrainingRun, faults: Faults) -> None:
    names = ("input_file", "short_input_file", "eval_file", "output_dir", "init_checkpoint")
    paths = {name: getattr(run.inputs, name) for name in names}
    starting.check_tpu_flags(run.execution, paths, None, faults)
    with faults.collect():
        check_batch(run, tpu_size(run.execution)[0], faults)


def _save_config(folder: str, config: AlbertConfig) -> None:
    path = os.path.join(folder, CONFIG_NAME)
    is_users_own = files.exists(path) and not earlier_recipe(folder)
    if is_users_own:
        files.write_bytes(os.path.join(folder, f"earlier.{CONFIG_NAME}"), files.read_bytes(path))
    save_config(path, config)
