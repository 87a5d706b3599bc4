"""The search space, against a list of all its points made by brute force."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cukiln.tuning.search import space as space_module
from cukiln.tuning.search.space import Space

VALUES = st.one_of(st.integers(-4, 64), st.floats(-2, 2), st.booleans(), st.text("ab", max_size=2))
quick = settings(max_examples=40, derandomize=True, deadline=None, database=None)


@st.composite
def small_spaces(draw):
    """A space, and the values of its allowed points in order."""
    lists = draw(st.lists(st.lists(VALUES, min_size=1, max_size=4, unique=True), max_size=3))
    choices = {f"P{number}": values for number, values in enumerate(lists)}
    everything = list(itertools.product(*lists))
    if draw(st.booleans()):
        return Space(choices), everything
    allowed = [values for values in everything if draw(st.booleans())]
    return Space(choices, allowed.__contains__), allowed


def digits(count, allows=None):
    return Space({f"P{number}": range(10) for number in range(count)}, allows)


@pytest.fixture
def low_limits(monkeypatch):
    for limit in "SCAN_LIMIT", "SHUFFLE_LIMIT", "PATIENCE":
        monkeypatch.setattr(space_module, limit, 5000)


@quick
@given(small_spaces())
def test_allowed_points_come_in_the_users_order(case):
    space, allowed = case
    assert [space.values_at(point) for point in space.in_order()] == allowed
    assert space.first() == (space.point_of(allowed[0]) if allowed else None)


@quick
@given(small_spaces(), st.integers(0, 70))
def test_count_is_exact_up_to_its_limit(case, limit):
    space, allowed = case
    assert space.count_up_to(limit) == min(len(allowed), limit)


@quick
@given(small_spaces())
def test_only_allowed_values_have_a_point(case):
    space, allowed = case
    for values in itertools.product(*space.choices):
        point = space.point_of(values)
        assert space.values_at(point) == values if values in allowed else point is None


@quick
@given(small_spaces())
def test_shuffling_yields_each_allowed_point_once(case):
    space, _ = case
    assert sorted(space.shuffled(np.random.default_rng(0))) == list(space.in_order())


@pytest.mark.parametrize("values", [(3, "x"), (1, "z"), (1,), (1, "x", 1)])
def test_foreign_values_have_no_point(values):
    assert Space({"A": [1, 2], "B": ["x", "y"]}).point_of(values) is None


def test_rule_sees_the_users_own_values():
    seen = []
    space = Space({"A": [1, 2.5, "x"], "B": [True, 2**70]}, seen.append)
    assert list(space.shuffled(np.random.default_rng(0))) == []
    assert sorted(map(repr, seen)) == sorted(map(repr, itertools.product(*space.choices)))


def test_huge_space_is_not_enumerated():
    calls = itertools.count()
    space = digits(30, lambda values: next(calls) < 5000 or pytest.fail("too many checks"))
    assert space.count_up_to(10**9) == 10**9
    assert space.first() == (0,) * 30
    assert len(set(itertools.islice(space.shuffled(np.random.default_rng(0)), 16))) == 16


def test_huge_space_without_a_rule_is_counted_exactly():
    assert digits(30).count_up_to(10**40) == 10**30


def test_first_point_is_sampled_when_a_huge_space_starts_with_refusals(low_limits):
    assert digits(12, lambda values: values[0] == 9).first()[0] == 9


def test_huge_empty_space_has_no_first_point(low_limits):
    assert digits(12, lambda values: False).first() is None


def test_sampling_never_repeats_and_ends_when_nothing_is_new(low_limits):
    space = digits(4, lambda values: values[:2] == (3, 7))
    points = list(space.shuffled(np.random.default_rng(0)))
    assert len(points) == len(set(points)) > 90
    assert {point[:2] for point in points} == {(3, 7)}
