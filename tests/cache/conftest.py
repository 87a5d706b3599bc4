import pytest

from cukiln.cache.store import Store


@pytest.fixture
def store(cache):
    return Store(str(cache))
