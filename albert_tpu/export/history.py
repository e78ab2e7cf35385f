"""What a run's folder tells of how a checkpoint came about. Any of it may be missing."""

import collections
import contextlib
import dataclasses
import os
from typing import Any

from albert_tpu import files
from albert_tpu.data.manifest import MANIFEST_NAME, read_manifest
from albert_tpu.errors import Refused
from albert_tpu.files import logs
from albert_tpu.model.checkpoint import Checkpoint
from albert_tpu.model.formats.hub import hub_name
from albert_tpu.model.pretrained import Pretrained
from albert_tpu.progress import log
from albert_tpu.training import run_files, state
from albert_tpu.training.logs.json_lines import read_rows

Facts = dict[str, Any]
_TEXT_COUNTS = ("documents", "tokens", "unknown_tokens", "eval_documents", "eval_tokens")


@dataclasses.dataclass(frozen=True)
class History:
    step: int | None
    recipe: Facts
    data: Facts
    scores: Facts
    max_seq_length: int | None
    # Such a run still stores a sentence-order head, as it was drawn.
    lacks_sentence_task: bool


def history_of(pretrained: Pretrained) -> History:
    folder, step = pretrained.folder, _step_of(pretrained)
    recipe, settings, facts = _run_record(folder)
    recipe = {k: v for k, v in recipe.items() if not hasattr(pretrained.config, k)}
    # A card is passed on, and the path would tell of its maker's machine.
    if origin := recipe.get("init_checkpoint"):
        recipe["init_checkpoint"] = _public_name(str(origin))
    length = settings.get("max_seq_length")
    rows = read_rows(os.path.join(folder, run_files.METRICS))
    losses = [row for row in rows if "masked_lm_loss" in row]
    return History(
        step=step,
        recipe=recipe | {key: settings.get(key) for key in ("max_seq_length", "precision")},
        data=facts | _text_counts(folder, str(settings.get("input_file") or "")),
        scores=_scores_at(step, os.path.join(folder, run_files.EVAL_RESULTS)),
        max_seq_length=length if isinstance(length, int) else None,
        lacks_sentence_task=bool(losses) and all("sentence_order_loss" not in r for r in losses),
    )


def _public_name(origin: str) -> str:
    return hub_name(origin) or os.path.basename(origin.rstrip("/"))


def _step_of(pretrained: Pretrained) -> int | None:
    reader = pretrained.weights.reader
    if isinstance(reader, Checkpoint) and state.GLOBAL_STEP in reader.shapes:
        return int(reader.read([state.GLOBAL_STEP])[state.GLOBAL_STEP])
    return None


def _run_record(folder: str) -> list[Facts]:
    path, record = os.path.join(folder, run_files.SETTINGS), {}
    try:
        record = run_files.read(folder, run_files.SETTINGS)
    except Refused:
        log.warning("%s can't be read, so the model card has no recipe.", path)
    parts = (record.get(name) for name in ("recipe", "settings", "facts"))
    return [part if isinstance(part, dict) else {} for part in parts]


def _text_counts(folder: str, input_file: str) -> Facts:
    """From the manifests of the run's records, if they are all still there."""
    totals: collections.Counter[str] = collections.Counter()
    # Looking for them in a bucket would make the export of a local copy wait on the network.
    entries = [e for e in input_file.split(",") if files.is_url(folder) or not files.is_url(e)]
    with contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError, Refused):
        for entry in filter(None, entries):
            statistics = read_manifest(os.path.join(entry, MANIFEST_NAME)).statistics
            totals.update({name: statistics[name] for name in _TEXT_COUNTS if name in statistics})
        return dict(totals)
    return {}


def _scores_at(step: int | None, path: str) -> Facts:
    """An evaluation's lines end at a rule, or where a key comes again."""
    blocks: list[Facts] = [{}]
    for line in logs.read(path).decode(errors="replace").splitlines():
        key, equals, value = line.strip().partition(" = ")
        if not equals or key in blocks[-1]:
            blocks.append({})
        with contextlib.suppress(ValueError):
            blocks[-1][key] = float(value)
    # Step 0 is also what export_checkpoints gives trained weights.
    found = [block for block in blocks if step and block.get("global_step") == step]
    return {key: v for key, v in found[-1].items() if key != "global_step"} if found else {}
