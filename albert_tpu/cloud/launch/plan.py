"""A checked launch: which TPU, what is sent to it, and the command line that runs there."""

import dataclasses
import getpass
import hashlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from albert_tpu.cloud.launch import wheel
from albert_tpu.cloud.launch.checks import check_launch, travelling_files
from albert_tpu.cloud.launch.settings import LaunchSettings, TrainingCommand
from albert_tpu.cloud.launch.software import Software
from albert_tpu.errors import Faults
from albert_tpu.text.tokenizer import VocabularyChoice
from albert_tpu.training.accelerators import Accelerator


@dataclasses.dataclass(frozen=True)
class LaunchPlan:
    settings: LaunchSettings
    accelerator: Accelerator
    software: Software
    output_dir: str
    # What follows `albert-tpu` on the TPU.
    arguments: Sequence[str]
    # The files to send, by their paths in the job's folder.
    luggage: Mapping[str, bytes]

    @property
    def run_id(self) -> str:
        """Labels the TPU. A later launch knows its own by this, so the recipe must never change.

        The user counts because each has a home of their own on the TPU, where the job lives.
        """
        return _short_hash(getpass.getuser(), self.output_dir.rstrip("/"))

    @property
    def job_id(self) -> str:
        """Changes with the flags, the files and the code."""
        contents = [hashlib.sha256(data).hexdigest() for data in self.luggage.values()]
        return _short_hash(*sorted(self.arguments), *contents)


def _short_hash(*texts: str) -> str:
    return hashlib.sha256(os.fsencode("\0".join(texts))).hexdigest()[:16]


def plan_launch(settings: LaunchSettings, command: TrainingCommand, faults: Faults) -> LaunchPlan:
    accelerator, software = check_launch(settings, command, faults)
    flags = dict(command.flags)
    luggage = {wheel.wheel_name(): wheel.build_wheel()}
    for name, path in travelling_files(settings, flags).items():
        if path == (vocabulary := VocabularyChoice.pick(command.flags)).path:
            # The settings beside it stay behind.
            flags |= vocabulary.stated()
        # The file keeps its name, which can tell a BERT config from an ALBERT one.
        flags[name] = f"{name}/{os.path.basename(path)}"
        luggage[flags[name]] = Path(path).read_bytes()
    flags |= {
        "engine": software.engine,
        "use_tpu": True,
        "tpu_name": settings.tpu_name if software.is_pod else "local",
        "tpu_zone": settings.tpu_zone,
        "gcp_project": settings.gcp_project,
        "num_tpu_cores": accelerator.replicas,
    }
    if settings.mounts:
        flags["shared_mounts"] = settings.shared_mounts
    arguments = [command.name, *(_as_argument(name, value) for name, value in flags.items())]
    return LaunchPlan(settings, accelerator, software, flags["output_dir"], arguments, luggage)


def _as_argument(name: str, value: object) -> str:
    if isinstance(value, bool):
        return f"--{name}" if value else f"--no{name}"
    return f"--{name}={value}"
