"""Runs the heavy stages on this machine's cores."""

import functools
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from albert_tpu.data.examples.rows import Rows
from albert_tpu.data.examples.token_blocks import BlockInfo, TextBlock, TokenStore, tokenize
from albert_tpu.data.writing.buckets import bucket_folder, fill_buckets
from albert_tpu.data.writing.job import Job
from albert_tpu.data.writing.shards import ShardTask, buckets_of, write_shard
from albert_tpu.data.writing.threads import Threads
from albert_tpu.progress import Progress
from albert_tpu.text.tokenizer import Tokenizer

_MAX_OPEN_SHARDS = 8


class LocalRunner:
    def __init__(self, threads: Threads) -> None:
        self._threads = threads

    def tokenize(
        self,
        blocks: Iterable[TextBlock],
        store: TokenStore,
        tokenizer: Tokenizer,
        language: str | None,
    ) -> list[BlockInfo]:
        def tokenize_block(block: TextBlock) -> BlockInfo:
            if not store.has(block.info):
                store.save(block.info, tokenize(block.documents, tokenizer, language))
            return block.info

        return list(self._threads.map(tokenize_block, blocks))

    def write(self, job: Job, tasks: list[ShardTask], scratch: str) -> None:
        scatter = functools.partial(job.scatter, wanted=buckets_of(tasks))
        with bucket_folder(scratch) as folder:
            fill_buckets(self._threads.stage("Shuffling", scatter, job.scatter_tasks()), folder)
            self._write_shards(job, tasks, folder)

    def _write_shards(self, job: Job, tasks: list[ShardTask], folder: str) -> None:
        """A few files are open at once, and all threads make their records, even for one file."""
        progress = Progress("Writing records", sum(task.records for task in tasks))
        lock = threading.Lock()
        open_shards = min(len(tasks), self._threads.count, _MAX_OPEN_SHARDS)

        def render_all(render: Callable[[Rows], Any], batches: Iterable[Rows]) -> Iterator[Any]:
            ahead = 2 * self._threads.count // open_shards
            for payloads, counted in self._threads.map(render, batches, ahead=ahead):
                yield payloads, counted
                with lock:
                    progress.advance(len(payloads))

        with Threads(open_shards) as writers:
            try:
                list(writers.map(lambda task: write_shard(job, task, folder, render_all), tasks))
            except BaseException:
                self._threads.stop()
                raise
