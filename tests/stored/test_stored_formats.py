"""What each release stored still opens whole, and gives what it gave then."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.runs import assert_same_tensors, tensors
from tests.stored import samples
from tests.support import run

pytestmark = pytest.mark.slow
RELEASES = ["0.1.0"]


@pytest.fixture(params=RELEASES)
def expected(request, tmp_path, monkeypatch):
    """The test works in a copy of the release's folder."""
    monkeypatch.chdir(shutil.copytree(Path(__file__).parent / request.param, tmp_path / "stored"))
    return json.loads(Path("expected.json").read_text())


def test_the_vocabulary_gives_the_same_ids(expected):
    assert samples.ids() == expected["ids"]


@pytest.mark.parametrize("model", ["run", "run/export", "for_transformers"])
def test_a_model_gives_the_same_vectors(expected, model):
    np.testing.assert_allclose(samples.vectors(model), expected["vectors"], atol=1e-5)


def test_the_saved_models_serve_the_same_vectors(expected):
    np.testing.assert_allclose(samples.served_vectors(), expected["served_vectors"], atol=1e-5)


def test_static_records_get_the_same_scores(expected, tmp_path):
    scores = samples.static_scores(tmp_path / "scores")
    assert scores == pytest.approx(expected["static_scores"], abs=1e-4)


@pytest.mark.parametrize("folder", samples.RUNS)
def test_a_run_goes_on_from_its_records_to_the_same_end(expected, folder):
    ended = tensors(f"{folder}/model.ckpt-4")
    for path in Path(folder).glob("model.ckpt-4.*"):
        path.unlink()
    outcome = run("pretrain", output_dir=folder, **samples.RUNS[folder]).succeeded()
    assert "from step 2" in outcome.stderr
    assert_same_tensors(tensors(f"{folder}/model.ckpt-4"), ended, 1e-4)


def test_a_classifier_gives_the_same_answers(expected, tmp_path):
    def values(row):
        return {name: float(cell) if cell[0].isdigit() else cell for name, cell in row.items()}

    for row, stored in zip(samples.predictions(tmp_path), expected["predictions"], strict=True):
        assert values(row) == pytest.approx(values(stored), abs=1e-4)
