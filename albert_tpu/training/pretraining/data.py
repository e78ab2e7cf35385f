"""Pretraining records, in the form that the supervisor takes data."""

import dataclasses
import math
import re
from typing import Any, Protocol

import numpy as np
import numpy.typing as npt

from albert_tpu.data import input as record_input
from albert_tpu.data.record_set import RecordSet
from albert_tpu.runtime import tf
from albert_tpu.training.engines.engine import Batches
from albert_tpu.training.pretraining.task import PretrainingTask
from albert_tpu.training.supervision import failures
from albert_tpu.training.supervision.evaluation import append_results
from albert_tpu.training.supervision.job import Best, Scores

_ID_OUT_OF_RANGE = re.compile(r"= (-?\d+) is not in \[0, (\d+)\)|value of (-?\d+) .*\[0, (\d+)\)")
_FILL_SAMPLE_RECORDS, _LENGTH_SAMPLE_RECORDS = 1024, 4096


class Reader(Protocol):
    """Makes batches of records. `shard` is (host, hosts)."""

    # Differs between two readers that hide other targets of the same records.
    masks: str

    def training_batches(
        self, records: RecordSet, batch_size: int, seed: int, cursor: int, shard: tuple[int, int]
    ) -> tf.data.Dataset: ...

    def evaluation_batches(
        self, records: RecordSet, batch_size: int, max_batches: int, shard: tuple[int, int]
    ) -> tf.data.Dataset: ...


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Records:
    records: RecordSet
    reader: Reader
    batch_size: int

    @property
    def fingerprint(self) -> str:
        return self.records.fingerprint

    def explain(self, error: Exception) -> str | None:
        # Records without a manifest are only sampled before a run.
        if match := _ID_OUT_OF_RANGE.search(str(error)):
            value, limit = filter(None, match.groups())
            return (
                f"A record holds the id or position {value}, and the model's table has {limit} "
                "rows. Check vocab_size in the config, and the records with `albert-tpu "
                "inspect_data`."
            )
        return record_input.explain_read_error(self.records, error)


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainingRecords(_Records):
    seed: int
    # The replicas that batches are packed for; None leaves one example in each row.
    packed_for: int | None = None

    @property
    def num_examples(self) -> int:
        return self.records.num_records

    def batches_from(self, cursor: int) -> Batches:
        def batches(shard: tuple[int, int]) -> tf.data.Dataset:
            unpacked = self._unpacked(cursor, shard)
            if self.packed_for is None:
                return unpacked
            return record_input.packed_batches(unpacked, self.packed_for // shard[1])

        return batches

    def _unpacked(self, cursor: int, shard: tuple[int, int]) -> tf.data.Dataset:
        return self.reader.training_batches(self.records, self.batch_size, self.seed, cursor, shard)

    def fill(self) -> float:
        """The share of the positions that real tokens take, in a sample of the batches."""
        sample = self._unpacked(0, (0, 1)).take(math.ceil(_FILL_SAMPLE_RECORDS / self.batch_size))
        with failures.explained(self.explain):
            return float(np.mean([batch["example_ids"] > 0 for batch in sample]))

    def describe(self, start: int, count: int) -> str:
        return record_input.describe_examples(
            self.records, seed=self.seed, start=start, count=count
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class EvaluationRecords(_Records):
    max_batches: int
    is_held_out: bool
    task: PretrainingTask
    best_by: str = "masked_lm_accuracy"

    @property
    def fingerprint(self) -> str:
        scored = min(self.records.num_records, self.max_batches * self.batch_size)
        return f"{self.records.fingerprint} {scored} {self.reader.masks}"

    def score(self, table: npt.NDArray[Any]) -> Scores:
        return self.task.scores(table)

    def record(self, folder: str, step: int, scores: Scores, best: Best | None) -> None:
        append_results(folder, scores | {"global_step": step})

    @property
    def num_batches(self) -> int:
        return min(self.max_batches, math.ceil(self.records.num_records / self.batch_size))

    def batches(self, shard: tuple[int, int]) -> tf.data.Dataset:
        return self.reader.evaluation_batches(
            self.records, self.batch_size, self.max_batches, shard
        )


def mean_length(records: RecordSet) -> float:
    """The real tokens in an example, from a sample that is the same in every process."""
    rows = min(_LENGTH_SAMPLE_RECORDS, records.num_records)
    with failures.explained(lambda error: record_input.explain_read_error(records, error)):
        [batch] = record_input.evaluation_batches(records, batch_size=rows, max_batches=1)
    return np.count_nonzero(batch["example_ids"]) / rows
