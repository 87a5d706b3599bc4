"""Predicts which points are worth measuring, with a Gaussian process over the measured ones.

scikit-learn is slow to import, so import this module only when there is something to fit.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Kernel
from threadpoolctl import ThreadpoolController

from cukiln.tuning.search.space import Point, Space

Floats = NDArray[np.float64]

# What a change to one parameter adds to the distance between two points. These are fixed, because
# fitting them would cost far more than the rest of a proposal.
ANY_CHANGE = 0.7
SMALLEST_TO_LARGEST = 2.8
POWER_OF_TWO_OR_NOT = 1.4

NOISE = 0.05  # the share of the scores' variance that the model need not explain
OPTIMISM = 4.0  # standard deviations; with much less, a search stays in the first good basin
PODIUM = 3  # added to each rank, so that the winner's score does not dwarf the runners-up's


class SpeedModel:
    """Orders unmeasured points by how fast they might be."""

    def __init__(self, space: Space) -> None:
        self._traits = {axis: _traits_of(space.choices[axis]) for axis in space.varying}
        self._process = GaussianProcessRegressor(
            PointSimilarity(), alpha=NOISE, optimizer=None, normalize_y=True
        )
        self._thread_pools = ThreadpoolController()

    def best_first(
        self, candidates: Sequence[Point], measured: Sequence[Point], seconds: Sequence[float]
    ) -> list[Point]:
        """Sorts candidates by an optimistic estimate of their speed. A failure's time is infinite.

        The model learns the logarithm of each time's rank. So it spends its effort on telling the
        fast points apart, and neither a failure nor a very slow point can distort it.
        """
        ranks = np.searchsorted(np.sort(seconds), seconds, side="right")
        # The compilers are using every core, and BLAS's threads would spin while they wait for one.
        with self._thread_pools.limit(limits=1):
            self._process.fit(self._encode(measured), -np.log(ranks + PODIUM))
            mean, deviation = self._process.predict(self._encode(candidates), return_std=True)
        order = np.argsort(-(mean + OPTIMISM * deviation), kind="stable")
        return [candidates[index] for index in order]

    def _encode(self, points: Sequence[Point]) -> Floats:
        """Makes a row for each point: the first trait of every parameter, then the second, ..."""
        positions = np.array(points)
        traits = [table[positions[:, axis]] for axis, table in self._traits.items()]
        return np.stack(traits, axis=2).reshape(len(points), -1)


class PointSimilarity(Kernel):  # type: ignore[misc]
    """The covariance of two encoded points, which decays with their mean distance per parameter."""

    def __init__(self) -> None:
        """Takes nothing. scikit-learn reads a kernel's settings from this signature."""

    def __call__(self, rows: Floats, others: Floats | None = None) -> Floats:
        others = rows if others is None else others
        parameters = rows.shape[1] // 3
        changed = cdist(rows[:, :parameters], others[:, :parameters], "hamming")
        moved = cdist(rows[:, parameters:], others[:, parameters:], "cityblock") / parameters
        return np.asarray(np.exp(-ANY_CHANGE * changed - moved))

    def diag(self, rows: Floats) -> Floats:
        return np.ones(len(rows))

    def is_stationary(self) -> bool:
        return True


def _traits_of(values: Sequence[Any]) -> Floats:
    """Gives each value three traits: which it is, how large it is, and if it is a power of two."""
    traits = np.zeros((len(values), 3))
    traits[:, 0] = range(len(values))
    if not all(isinstance(value, (int, float)) for value in values):
        return traits
    traits[np.argsort(values), 1] = np.linspace(0, SMALLEST_TO_LARGEST, len(values))
    if len(values) > 2:  # or else every on-off switch would count as a power of two
        powers = [isinstance(value, int) and value.bit_count() == 1 for value in values]
        traits[powers, 2] = POWER_OF_TWO_OR_NOT
    return traits
