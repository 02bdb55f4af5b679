"""`PolicyDistribution`: a Gaussian over the numbers of one policy."""

import dataclasses
import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol, Self

import numpy as np
import scipy.sparse

from treepolicy.policy import Floats, TreePolicy
from treepolicy.search.coefficients import CoefScale, all_coefs, scales_of, with_all_coefs
from treepolicy.search.gaussian import Gaussian
from treepolicy.search.rounding import WORKING_PRECISION, rounded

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


class Space(Protocol):
    """Policies as vectors of numbers. `importance` turns a weight into its share of its sum's
    spread, and is zero for any other number.
    """

    importance: Floats

    def policy_at(self, point: Floats) -> TreePolicy: ...

    def readable(self, policy: TreePolicy, precision: float) -> TreePolicy:
        """With few digits."""


class CoefficientSpace:
    """The terms and constants of a policy's equations. `x` holds states that it visits."""

    def __init__(self, policy: TreePolicy, x: Floats) -> None:
        self._policy, self._x = policy, x
        self._coefs = all_coefs(policy)
        self._scales = scales_of(policy, x, ridge=_RIDGE)
        is_free = self._coefs != 0
        is_free[:, -1] = True
        self.equations, self.columns = np.nonzero(is_free)
        shares = (np.append(scale.deviations / scale.size, 0) for scale in self._scales)
        self.importance = np.concatenate([[], *shares])

    def policy_at(self, point: Floats) -> TreePolicy:
        coefs = np.zeros_like(self._coefs)
        coefs[self.equations, self.columns] = point
        return with_all_coefs(self._policy, coefs)

    def readable(self, policy: TreePolicy, precision: float) -> TreePolicy:
        return rounded(policy, self._x, precision)

    def gaussian(self, step: float) -> Gaussian:
        """In the metric of imitation: equal steps change actions about equally."""
        blocks = [np.zeros((0, 0)), *map(_directions, self._coefs, self._scales)]
        factor = scipy.sparse.block_diag(blocks, format="csr")
        factor = factor.toarray() if factor.shape[0] <= _MAX_DENSE else factor
        return Gaussian(self._coefs[self.equations, self.columns], factor, step)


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
    """It never changes, so going back to an earlier one takes no more than keeping it."""

    space: Space
    gaussian: Gaussian

    @classmethod
    def around(cls, policy: TreePolicy, x: Floats, step: float) -> Self:
        space = CoefficientSpace(policy, x)
        return cls(space, space.gaussian(step))

    @cached_property
    def centre(self) -> TreePolicy:
        return self.space.policy_at(self.gaussian.centre)

    @property
    def policy(self) -> TreePolicy:
        """The centre, rounded to well within a step, so that any that is kept is readable."""
        return self.space.readable(self.centre, min(WORKING_PRECISION, self.gaussian.step / 8))

    @property
    def tuned(self) -> Tuned:
        gaussian, centre = self.gaussian, self.gaussian.centre
        is_left = (centre != 0) | (self.space.importance == 0)
        factor = gaussian.factor[is_left] if gaussian.is_dense else None
        return Tuned(self.centre, centre[is_left], factor, gaussian.step)

    def with_gaussian(self, gaussian: Gaussian) -> Self:
        return dataclasses.replace(self, gaussian=gaussian)

    def weakest_terms(self, within_steps: float = math.inf) -> list[int]:
        """The places of the terms that can be pruned, the least salient first."""
        if not self.gaussian.is_dense:
            return []
        saliencies = np.where(self.space.importance > 0, self.gaussian.saliencies(), np.inf)
        most = (within_steps * self.gaussian.step) ** 2
        return [int(place) for place in np.argsort(saliencies) if saliencies[place] < most]

    def without_term(self, place: int) -> Self:
        return self.with_gaussian(self.gaussian.given_zero(place))

    def without_idle_terms(self) -> Self:
        """Those that tuning cannot tell from zero."""
        while idle := self.weakest_terms(within_steps=_IDLE):
            self = self.without_term(idle[0])
        return self
