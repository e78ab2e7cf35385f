"""`run_glue` as a function: several trials of every task, each kept as soon as it ends."""

import dataclasses
import functools
import os
import time
from collections.abc import Mapping
from typing import Any

from albert_tpu import files
from albert_tpu.errors import GuardStop, Refused
from albert_tpu.finetune import results
from albert_tpu.finetune.glue_basis import Basis, rows_digest
from albert_tpu.finetune.glue_table import Trial, as_markdown
from albert_tpu.finetune.problems.classifier import glue_problem
from albert_tpu.finetune.run import fine_tune
from albert_tpu.finetune.settings import GlueTrials, Phases, TuningRecipe, TuningRun
from albert_tpu.finetune.texts.glue import GLUE_TASKS, GlueTask, find_task
from albert_tpu.progress import format_duration, log
from albert_tpu.training import run_files
from albert_tpu.training.engines.hosts import find_placement
from albert_tpu.training.supervision.checkpoint_store import CheckpointStore

TRIALS_NAME, TABLE_NAME = "glue_trials.json", "glue_results.md"
# One model is trained on MNLI, and scored on both of its dev sets.
_MISMATCHED = GLUE_TASKS["mismnli"]


def run_glue(given: Mapping[str, Any]) -> None:
    settings, folder = GlueTrials.pick(given), given["output_dir"]
    if find_placement().size > 1:
        raise Refused("run_glue runs in one process. Start just one.")
    tasks, first_seed = _find_tasks(settings), TuningRecipe.pick(given).random_seed
    for task in tasks:
        TuningRun.pick(given, _published(task))
    data_dir = settings.data_dir
    rows = {task.name: rows_digest(_splits(task, data_dir), data_dir) for task in tasks}
    files.check_writable(folder, "--output_dir")
    basis, trials = _with_earlier_trials(folder, Basis.of(given, rows))
    given = {**given, **basis.recipe}
    # A trial that is cut short binds the later ones to its flags too.
    files.make_dirs(folder)
    _save_trials(folder, basis, trials)
    seeds = range(first_seed, first_seed + settings.num_trials)
    finished = {(trial.task, trial.seed) for trial in trials}
    # Seed by seed, so that a whole table comes early.
    pending = [
        (task, seed) for seed in seeds for task in tasks if (task.name, seed) not in finished
    ]
    started = time.monotonic()
    for done, (task, seed) in enumerate(pending):
        left = (time.monotonic() - started) / max(done, 1) * (len(pending) - done)
        pace = f", roughly {format_duration(left)} left" if done else ""
        log.info(f"\nTrial {done + 1} of {len(pending)}: {task.folder}, seed {seed}{pace}")
        trial_folder = os.path.join(folder, task.name, f"seed-{seed}")
        trials += _run_trial(task, {**given, "output_dir": trial_folder, "random_seed": seed})
        _save(folder, basis, trials, seeds)
        # The best checkpoint stays. The others would fill a disk.
        store = CheckpointStore(trial_folder, keep=0)
        if results.best_scores(trial_folder):
            store.remove(store.steps())
    log.info(
        "\n%s\nTable: %s", _save(folder, basis, trials, seeds), os.path.join(folder, TABLE_NAME)
    )


def _find_tasks(settings: GlueTrials) -> list[GlueTask]:
    if named := [find_task(name) for name in files.split_list(settings.tasks or "")]:
        return list(dict.fromkeys(GLUE_TASKS["mnli"] if t is _MISMATCHED else t for t in named))
    trained = [task for task in GLUE_TASKS.values() if task is not _MISMATCHED]
    found = [task for task in trained if files.exists(task.path(settings.data_dir, "train"))]
    if not found:
        raise Refused(
            f"--data_dir={settings.data_dir} has no GLUE task. Name the folder that holds "
            f"{', '.join(task.folder for task in trained)}."
        )
    if missing := [task.folder for task in trained if task not in found]:
        log.info("Not in %s, so left out: %s.", settings.data_dir, ", ".join(missing))
    return found


def _has_mismatched(task: GlueTask, data_dir: str) -> bool:
    return task.name == "mnli" and files.exists(_MISMATCHED.path(data_dir, "dev"))


def _splits(task: GlueTask, data_dir: str) -> list[tuple[GlueTask, str]]:
    """All that a trial of `task` reads."""
    mismatched = [(_MISMATCHED, "dev")] if _has_mismatched(task, data_dir) else []
    return [(task, "train"), (task, "dev"), *mismatched]


def _published(task: GlueTask) -> dict[str, Any]:
    return {"do_train": True, "do_eval": True, "keep_checkpoint_max": 1, **task.published_flags}


def _with_earlier_trials(folder: str, basis: Basis) -> tuple[Basis, list[Trial]]:
    path = os.path.join(folder, TRIALS_NAME)
    if not files.exists(path):
        return basis, []
    stored = files.read_versioned_json(path, run_files.FORMAT_VERSION)
    trials = [Trial(**trial) for trial in stored["trials"]]
    begun = {trial.task for trial in trials} | (GLUE_TASKS.keys() & set(files.list_dir(folder)))
    return basis.after(Basis(**stored["basis"]), folder, begun) if begun else basis, trials


def _run_trial(task: GlueTask, given: Mapping[str, Any]) -> list[Trial]:
    run, data_dir = TuningRun.pick(given, _published(task)), given["data_dir"]
    seed, problem = run.recipe.random_seed, None
    try:
        fine_tune(run, functools.partial(glue_problem, task, data_dir))
    except GuardStop as stop:
        log.warning("%s", stop)
        problem = "was stopped by a guard"
    best = results.best_scores(run.places.output_dir)
    if best and best.only_prediction is not None:
        problem = f"predicts only {best.only_prediction!r}"
    trials = [Trial(task.name, seed, best.scores if best else {}, problem)]
    if best and _has_mismatched(task, data_dir):
        scoring = dataclasses.replace(run, phases=Phases(do_eval=True))
        scores = fine_tune(scoring, functools.partial(glue_problem, _MISMATCHED, data_dir))
        trials.append(Trial(_MISMATCHED.name, seed, scores, problem))
    return trials


def _save_trials(folder: str, basis: Basis, trials: list[Trial]) -> None:
    content: dict[str, Any] = {
        "basis": dataclasses.asdict(basis),
        "trials": [dataclasses.asdict(trial) for trial in trials],
    }
    content["format_version"] = run_files.FORMAT_VERSION
    files.write_json(os.path.join(folder, TRIALS_NAME), content)


def _save(folder: str, basis: Basis, trials: list[Trial], seeds: range) -> str:
    _save_trials(folder, basis, trials)
    table = as_markdown([trial for trial in trials if trial.seed in seeds])
    files.write_bytes(os.path.join(folder, TABLE_NAME), table.encode())
    return table
