import gc

import pytest


@pytest.fixture(scope="module", autouse=True)
def rare_garbage_collection():
    """Saving and loading graphs makes many objects, which Python would walk again and again."""
    usual = gc.get_threshold()
    gc.set_threshold(200_000)
    yield
    gc.set_threshold(*usual)
