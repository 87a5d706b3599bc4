"""The search strategy, on made-up kernels whose best configuration is known."""

import math
import random
import subprocess
import sys

import pytest

from cukiln.tuning.search import strategy as strategy_module
from cukiln.tuning.search.space import Space
from cukiln.tuning.search.strategy import Strategy

SMALL = Space(
    {
        "TILE": [32, 8, 24, 16],
        "TYPE": ["half", "float", 0],
        "FAST": [True, False],
        "PAD": [0.5],
        "ROWS": [1, 2, 3],
    },
    lambda values: values[0] % values[-1] == 0,
)
LARGE = Space(
    {name: [64, 1, 16, 4, 128, 2, 32, 8] for name in "ABCDE"} | {"ORDER": ["ijk", "kij", "jki"]},
    lambda values: values[0] * values[1] <= 1024,
)


def bowl(point):
    """A time in LARGE, which is 1 at best. Large values of E fail."""
    *sizes, order = LARGE.values_at(point)
    if sizes[-1] > 32:
        return None
    misses = [
        abs(math.log2(size / best)) for size, best in zip(sizes, (32, 8, 2, 64, 16), strict=True)
    ]
    return 1 + sum(misses) + (order != "kij")


def search(strategy, measure, *, budget=math.inf, in_flight=16):
    """Returns the points measured. Proposals run ahead of results, which come out of order."""
    finishing = random.Random(0)
    waiting, measured = [], []
    while len(measured) < budget:
        while len(waiting) < in_flight and (point := strategy.propose()) is not None:
            waiting.append(point)
        if not waiting:
            break
        measured.append(waiting.pop(finishing.randrange(len(waiting))))
        strategy.tell(measured[-1], measure(measured[-1]))
    return measured


@pytest.mark.parametrize("in_flight", [1, 16])
@pytest.mark.parametrize(
    "measure",
    [sum, lambda point: 1.0, lambda point: None, lambda point: point[0] or None],
    ids=["varied", "equal", "all fail", "some fail"],
)
def test_small_space_is_proposed_whole_and_once(measure, in_flight):
    strategy = Strategy(SMALL)
    assert sorted(search(strategy, measure, in_flight=in_flight)) == list(SMALL.in_order())
    assert strategy.propose() is None


def test_space_is_still_covered_when_the_model_sees_only_a_sample(monkeypatch):
    monkeypatch.setattr(strategy_module, "TRAINING_LIMIT", 15)
    assert sorted(search(Strategy(SMALL), sum)) == list(SMALL.in_order())


def test_empty_space_proposes_nothing():
    assert Strategy(Space({"A": [1, 2]}, lambda values: False)).propose() is None


def test_points_told_earlier_are_not_proposed():
    points = list(SMALL.in_order())
    strategy = Strategy(SMALL)
    for point in points[:20]:
        strategy.tell(point, 1.0 + sum(point))
    proposed = strategy.propose()
    told = {point for point in points[20:40] if point != proposed}
    for point in told:
        strategy.tell(point, None)
    assert sorted([*points[:20], proposed, *told, *search(strategy, sum)]) == points


def test_seed_decides_the_proposals():
    first, again, other = (search(Strategy(LARGE, seed), bowl, budget=30) for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize("in_flight", [1, 16])
def test_search_comes_near_the_best_of_a_large_space(in_flight):
    """Random search would come as near in one run of thirty."""
    measured = search(Strategy(LARGE), bowl, budget=200, in_flight=in_flight)
    assert all(point in LARGE for point in measured)
    assert min(filter(None, map(bowl, measured))) <= 2


def test_resumed_search_starts_from_what_it_was_told():
    earlier = search(Strategy(LARGE), bowl, budget=100)
    resumed = Strategy(LARGE, seed=1)
    for point in earlier:
        resumed.tell(point, bowl(point))
    later = search(resumed, bowl, budget=20)
    fresh = search(Strategy(LARGE, seed=1), bowl, budget=20)
    assert min(filter(None, map(bowl, later))) < min(filter(None, map(bowl, fresh)))


def test_huge_space_with_a_strict_rule_is_searched():
    space = Space(
        {name: range(10) for name in "ABCDEFGHIJKL"}, lambda values: values[:3] == values[3:6]
    )
    measured = search(Strategy(space), sum, budget=30)
    assert len(set(measured)) == 30
    assert all(point in space for point in measured)


def test_first_proposals_do_not_import_the_model():
    code = """
import sys
from cukiln.tuning.search.space import Space
from cukiln.tuning.search.strategy import Strategy
strategy = Strategy(Space({name: range(10) for name in "ABCDEF"}))
assert len({strategy.propose() for _ in range(32)}) == 32
assert not {"scipy", "sklearn"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_shapes_and_none_are_values_like_any_other():
    choices = {"block": [(8, 8), (16, 4), (32, 2)], "cluster": [None, 2], "A": range(5)}
    strategy = Strategy(space := Space(choices, lambda values: values[0][0] > 8))
    proposed = []
    for point in iter(strategy.propose, None):
        proposed.append(point)
        strategy.tell(point, 1 + sum(point))
    assert sorted(proposed) == list(space.in_order())
    assert len(proposed) == 20
