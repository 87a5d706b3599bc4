import re
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from trading.dqn.settings import DqnSettings
from trading.errors import InputError
from trading.features import WARM_UP
from trading.folds import plan

settings_of_any_size = st.builds(
    DqnSettings, folds=st.integers(1, 9), window=st.integers(2, 700), steps=st.integers(1, 700)
)


@given(settings_of_any_size, st.integers(13_000, 10**6))
def test_no_episode_reaches_a_bar_that_is_still_to_be_traded(settings, bars):
    folds = plan(bars, settings)
    for fold in folds:
        assert fold.episode_starts[0] == WARM_UP
        assert fold.episode_starts[-1] + settings.steps == fold.window_starts[0] >= bars // 2
    starts = [start for fold in folds for start in fold.window_starts]
    assert {later - earlier for earlier, later in pairwise(starts)} <= {settings.window}
    assert 0 < bars - (starts[-1] + settings.window) <= settings.folds * settings.window
    assert len(folds) == settings.folds and len({len(fold.window_starts) for fold in folds}) == 1


@given(settings_of_any_size)
def test_error_names_the_fewest_bars_that_do(settings):
    with pytest.raises(InputError, match="10 bars are too few") as caught:
        plan(10, settings)
    least = int(re.search(r"take ([\d,]+)\.", str(caught.value))[1].replace(",", ""))
    assert plan(least, settings)
    with pytest.raises(InputError):
        plan(least - 1, settings)


def test_epsilon_falls_to_its_floor_and_stays():
    settings = DqnSettings(rounds=8, epsilon_floor=0.1)
    assert [settings.epsilon(round_) for round_ in (0, 1, 3, 4, 23)] == [1, 0.75, 0.25, 0.1, 0.1]
