"""`PolicyDistribution`: the Gaussian of an evolution strategy, over the numbers of one policy.

Its update is CMA-ES's rank-mu update (Hansen, 2016), written on a factor of the covariance. The
`cma` library cannot set one number to zero and carry on, which is how the search prunes.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse
from scipy.linalg import null_space

from treepolicy.policy import Floats, TreePolicy
from treepolicy.search.coefficients import CoefScale, all_coefs, scales_of, with_all_coefs
from treepolicy.search.parameters import ParameterSpace
from treepolicy.search.rounding import WORKING_PRECISION, rounded

_MEANS_AVERAGED = 5
_MOST_RATE = 0.25  # At which the covariance learns.
_IDLE = 0.7  # Steps from zero.
_MAX_DENSE = 300
# A node sees a thin slice of the states. This share of the overall variance steadies its metric.
_RIDGE = 0.02


class Tuned(NamedTuple):
    """What tuning learned about a policy: its unrounded `centre`, and the Gaussian around that."""

    centre: TreePolicy
    mean: Floats
    factor: Floats | None
    step: float


class CoefficientSpace:
    """The terms and constants of a policy's equations, as a vector. `x` holds states it visits.

    `importance` turns a weight into its share of its sum's spread, and is zero for a constant.
    """

    def __init__(self, policy: TreePolicy, x: Floats) -> None:
        self._policy, self._x, coefs = policy, x, all_coefs(policy)
        self._is_free = coefs != 0
        self._is_free[:, -1] = True
        self.start, scales = coefs[self._is_free], scales_of(policy, x, ridge=_RIDGE)
        self.importance = np.concatenate([np.append(s.deviations / s.size, 0) for s in scales])
        # In the metric of imitation: equal steps change actions about equally.
        factor = scipy.sparse.block_diag(list(map(_directions, coefs, scales)), format="csr")
        self.factor = factor.toarray() if factor.shape[0] <= _MAX_DENSE else factor

    def policy_at(self, point: Floats) -> TreePolicy:
        coefs = np.zeros(self._is_free.shape)
        coefs[self._is_free] = point
        return with_all_coefs(self._policy, coefs)

    def readable(self, policy: TreePolicy, precision: float) -> TreePolicy:
        """With few digits."""
        return rounded(policy, self._x, precision)


def _directions(coef: Floats, scale: CoefScale) -> Floats:
    """As columns: changes to an equation that are uncorrelated on its states, each of its size."""
    if scale.is_fixed:
        return np.zeros((len(scale.columns) + 1, 0))
    root = np.linalg.cholesky(scale.covariance)
    weights = np.linalg.inv(root)
    if scale.is_split:  # Scaling a split changes nothing, so that direction is left out.
        weights = np.linalg.svd([coef[scale.columns] @ root])[2][1:] @ weights
    directions = np.zeros((len(scale.columns) + 1, len(weights) + 1))
    directions[:-1, :-1] = weights.T
    directions[-1] = np.append(-weights @ scale.centre, 1)
    return directions * scale.size


@dataclass(frozen=True, eq=False)
class PolicyDistribution:
    """A point of the `space` is `mean + step * factor @ z`, for a standard normal `z`.

    A sparse `factor` stays as it is: a covariance of hundreds of numbers learns too slowly.
    It never changes, so going back to an earlier one takes no more than keeping it.
    """

    space: CoefficientSpace | ParameterSpace
    mean: Floats
    factor: Any
    step: float
    earlier_means: tuple[Floats, ...] = ()

    @classmethod
    def around(cls, policy: TreePolicy, x: Floats, step: float) -> Self:
        space = CoefficientSpace(policy, x)
        return cls(space, space.start, space.factor, step)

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

    @cached_property
    def unrounded(self) -> TreePolicy:
        return self.space.policy_at(self.centre)

    @property
    def policy(self) -> TreePolicy:
        """The centre, rounded to well within a step, so that any that is kept is readable."""
        return self.space.readable(self.unrounded, min(WORKING_PRECISION, self.step / 8))

    @property
    def tuned(self) -> Tuned:
        is_left = (self.centre != 0) | (self.space.importance == 0)
        factor = self.factor[is_left] if self.is_dense else None
        return Tuned(self.unrounded, self.centre[is_left], factor, self.step)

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
        return type(self)(self.space, self.points((moves @ z)[None])[0], factor, step, earlier)

    def saliencies(self) -> Floats:
        """What setting each number to zero should cost, and infinity for one that cannot move.

        The covariance is in effect the inverse Hessian of the return, so this is the saliency of
        Optimal Brain Surgeon (Hassibi and Stork, 1993).
        """
        variances = (self.factor**2).sum(axis=1)
        squares = self.centre**2
        can_move = variances > 1e-12 * squares
        return np.where(can_move, squares / np.where(can_move, variances, 1), np.inf)

    def weakest_terms(self, within_steps: float = math.inf) -> list[int]:
        """The places of the terms that can be pruned, the least salient first."""
        if not self.is_dense:
            return []
        saliencies = np.where(self.space.importance > 0, self.saliencies(), np.inf)
        most = (within_steps * self.step) ** 2
        return [int(place) for place in np.argsort(saliencies) if saliencies[place] < most]

    def without_term(self, place: int) -> Self:
        """Conditioned on one number being zero. The others make up for it."""
        mean, row = self.centre, self.factor[place]
        mean = mean - self.factor @ row * (mean[place] / (row @ row))
        factor = self.factor @ null_space(row[None])
        mean[place] = factor[place] = 0.0
        return replace(self, mean=mean, factor=factor, earlier_means=())

    def without_idle_terms(self) -> Self:
        """Those that tuning cannot tell from zero."""
        while idle := self.weakest_terms(within_steps=_IDLE):
            self = self.without_term(idle[0])
        return self
