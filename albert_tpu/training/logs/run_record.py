"""`run.json`: the resolved settings and versions of a run's latest start."""

import dataclasses
import importlib.metadata
import json
import platform
import zlib
from collections.abc import Mapping
from typing import Any

from albert_tpu.runtime import tf
from albert_tpu.training import run_files

_PACKAGES = ("albert-tpu", "numpy", "sentencepiece")


@dataclasses.dataclass(frozen=True)
class RunRecord:
    # All that decides the result: the recipe's flags, the config, and the records' fingerprint.
    recipe: Mapping[str, Any]
    # The other flags.
    settings: Mapping[str, Any]
    # Facts about the records and the model.
    facts: Mapping[str, Any]

    @property
    def recipe_digest(self) -> int:
        """Never 0, which a checkpoint uses for unknown.

        Flags that are not set stay out, so that a release can add one without changing old runs.
        """
        chosen = {name: value for name, value in self.recipe.items() if value is not None}
        return zlib.crc32(json.dumps(chosen, sort_keys=True).encode()) + 1

    def changes_from(self, earlier_recipe: Mapping[str, Any]) -> list[str]:
        return [
            f"{name} {earlier_recipe[name]} -> {value}"
            for name, value in self.recipe.items()
            if earlier_recipe.get(name, value) != value
        ]

    def write(self, folder: str) -> None:
        versions = {"python": platform.python_version(), "tensorflow": tf.__version__}
        for package in _PACKAGES:
            versions[package] = next(
                (found.version for found in importlib.metadata.distributions(name=package)), None
            )
        content = {**dataclasses.asdict(self), "versions": versions}
        run_files.write(folder, run_files.SETTINGS, content)


def earlier_recipe(folder: str) -> dict[str, Any]:
    return run_files.read(folder, run_files.SETTINGS).get("recipe", {})
