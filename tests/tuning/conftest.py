import os
import shutil

import pytest
from support.tuning import SOURCE

from cukiln.tuning.tuner import Tuner


@pytest.fixture(autouse=True)
def no_stored_winners():
    """Builds stay in the session's cache, and what searches have found does not."""
    for kind in ("winners", "trials", "tunings"):
        shutil.rmtree(f"{os.environ['CUKILN_CACHE_DIR']}/v1/{kind}", ignore_errors=True)


@pytest.fixture
def searches(monkeypatch):
    """The key of each search that this process starts."""
    keys, search = [], Tuner._search
    monkeypatch.setattr(
        Tuner,
        "_search",
        lambda tuner, key, *rest: keys.append(key.value) or search(tuner, key, *rest),
    )
    return keys


@pytest.fixture
def source(tmp_path):
    """A copy of tuning.cu that includes a header of its own."""
    (tmp_path / "extra.cuh").write_text("#pragma once\n")
    (path := tmp_path / "kernels.cu").write_text(f'#include "extra.cuh"\n{SOURCE.read_text()}')
    return path
