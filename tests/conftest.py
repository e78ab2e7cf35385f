"""A small corpus with its vocabulary and records, made once. Tests copy what they alter."""

import collections
import gc
import importlib.util
import multiprocessing
import os

import pytest

from albert_tpu.__main__ import OBJECTS_PER_COLLECTION
from tests.support import as_text, base_documents, run

# The models here are too small to gain from threads, which only spin beside other test processes.
os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")
gc.set_threshold(OBJECTS_PER_COLLECTION)


def pytest_collection_modifyitems(items):
    # Workers take files in this order, so none is left with a long one at the end.
    slow = collections.Counter(item.path for item in items if item.get_closest_marker("slow"))
    sizes = collections.Counter(item.path for item in items)
    items.sort(key=lambda item: -slow[item.path] / sizes[item.path])

    if importlib.util.find_spec("libtpu"):
        return
    skip = pytest.mark.skip(reason="needs libtpu, which only `make test-tpu-compiler` installs")
    for item in items:
        if item.get_closest_marker("tpu_compiler"):
            item.add_marker(skip)


@pytest.fixture(autouse=True)
def _no_process_outlives_its_test():
    yield
    for process in multiprocessing.active_children():
        process.kill()


@pytest.fixture
def untraced(monkeypatch):
    """`distribute` runs the real step op by op, which for a few steps is quicker than a graph.

    For tests of what a command reads, chooses and writes. Those of the step's numbers need graphs.
    """
    from albert_tpu.training.engines.distribute_engine import DistributeEngine

    def start(engine, *arguments, start=DistributeEngine.__init__):
        start(engine, *arguments)
        engine._take_steps, engine._score_batch = engine._trace_steps, engine._trace_scoring

    monkeypatch.setattr(DistributeEngine, "__init__", start)


@pytest.fixture(scope="session")
def base_corpus(tmp_path_factory):
    path = tmp_path_factory.mktemp("corpus") / "base.txt"
    path.write_text(as_text(base_documents()))
    return path


@pytest.fixture(scope="session")
def base_vocab(base_corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("vocab")
    run("train_vocab", input_file=base_corpus, output_dir=folder, vocab_size=300).succeeded()
    return folder / "spiece.model"


@pytest.fixture(scope="session")
def base_records(base_corpus, base_vocab, tmp_path_factory):
    folder = tmp_path_factory.mktemp("records")
    run(
        "create_pretraining_data",
        input_file=base_corpus,
        spm_model_file=base_vocab,
        output_dir=folder,
        max_seq_length=64,
        max_predictions_per_seq=10,
        dupe_factor=2,
        eval_fraction=0.05,
        num_shards=2,
        num_workers=1,
    ).succeeded()
    return folder
