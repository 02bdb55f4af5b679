"""`Gaussian`: the search distribution of an evolution strategy.

Its update is CMA-ES's rank-mu update (Hansen, 2016), written on a factor of the covariance. The
`cma` library cannot set one number to zero and carry on, which is how the search prunes.
"""

import dataclasses
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.linalg import null_space

from treepolicy.policy import Floats

_MEANS_AVERAGED = 5
_MOST_RATE = 0.25  # At which the covariance learns.


@dataclass(frozen=True)
class Gaussian:
    """A point is `mean + step * factor @ z`, for a standard normal `z`.

    A sparse `factor` stays as it is: a covariance of hundreds of numbers learns too slowly.
    """

    mean: Floats
    factor: Any
    step: float
    earlier_means: tuple[Floats, ...] = ()

    @property
    def n_directions(self) -> int:
        return int(self.factor.shape[1])

    @property
    def is_dense(self) -> bool:
        return isinstance(self.factor, np.ndarray)

    @property
    def centre(self) -> Floats:
        """The average of the last means, which is steadier than the very last."""
        return np.asarray(np.mean([*self.earlier_means, self.mean], axis=0))

    def points(self, z: Floats) -> Floats:
        return np.asarray(self.mean + self.step * (self.factor @ z.T).T)

    def updated(self, z: Floats, moves: Floats, selection: Floats, step: float) -> Self:
        """The mean follows the rows of `z` by `moves`, and the covariance by `selection`."""
        factor = self.factor
        if self.is_dense:
            parents = 1 / (selection**2).sum()
            rate = 4 * (parents - 2 + 1 / parents) / ((self.n_directions + 2) ** 2 + parents)
            spread = (z.T * selection) @ z - np.eye(self.n_directions)
            factor = factor + min(rate, _MOST_RATE) / 2 * factor @ spread
        earlier = (self.mean, *self.earlier_means)[: _MEANS_AVERAGED - 1]
        return type(self)(self.points((moves @ z)[None])[0], factor, step, earlier)

    def without_earlier_means(self) -> Self:
        return dataclasses.replace(self, earlier_means=())

    def saliencies(self) -> Floats:
        """What setting each number to zero should cost, and infinity for one that cannot move.

        The covariance is in effect the inverse Hessian of the return, so this is the saliency of
        Optimal Brain Surgeon (Hassibi and Stork, 1993).
        """
        variances = (self.factor**2).sum(axis=1)
        squares = self.centre**2
        can_move = variances > 1e-12 * squares
        return np.where(can_move, squares / np.where(can_move, variances, 1), np.inf)

    def given_zero(self, place: int) -> Self:
        """Conditioned on one number being zero. The others make up for it."""
        mean, row = self.centre, self.factor[place]
        mean = mean - self.factor @ row * (mean[place] / (row @ row))
        factor = self.factor @ null_space(row[None])
        mean[place] = factor[place] = 0.0
        return dataclasses.replace(self, mean=mean, factor=factor, earlier_means=())
