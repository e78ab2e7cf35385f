"""A small form of the coordinate check."""

import pytest

from albert_tpu.optim.local_rates import rate_shares
from benchmarks.coordinate_check import (
    HELD_OVER_DEPTH,
    MOST_SLOPE,
    matrices_only,
    sized,
    slopes,
    wrongly_shared,
)

pytestmark = pytest.mark.slow
SCALINGS = [(rate_shares, True), (wrongly_shared, False)]


@pytest.mark.parametrize(("optimizer", "widest"), [("muon", 512), ("lamb", 1024)])
@pytest.mark.parametrize(("shares", "passes"), SCALINGS)
def test_a_step_moves_a_wide_model_as_far_as_a_narrow_one(optimizer, widest, shares, passes):
    wide = {width: sized(width, 2) for width in (128, widest)}
    found = slopes(wide, [1], matrices_only(shares), optimizer)
    assert (max(map(abs, found.values())) <= MOST_SLOPE) == passes, found


@pytest.mark.parametrize("optimizer", ["muon", "lamb"])
@pytest.mark.parametrize(("shares", "passes"), SCALINGS)
def test_and_a_deep_model_as_far_as_a_shallow_one(optimizer, shares, passes):
    found = slopes({depth: sized(128, depth) for depth in (2, 12)}, [1], shares, optimizer)
    assert (max(abs(found[name]) for name in HELD_OVER_DEPTH) <= MOST_SLOPE) == passes, found
