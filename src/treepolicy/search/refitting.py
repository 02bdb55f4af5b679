"""Fits one equation to the states at its node. `design` holds its columns, then ones."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from treepolicy.policy import Floats

_RIDGE = 1e-4
_NEWTON_STEPS = 8
_GAUSS_NEWTON_STEPS = 2
_WEAKEST_TERMS = 4


@dataclass(frozen=True)
class SplitFit:
    """`gain` is the loss that a state is spared by going to `yes` rather than to `no`."""

    design: Floats
    gain: Floats

    def losses(self, coefs: Floats) -> Floats:
        is_wrong = (coefs @ self.design.T > 0) != (self.gain > 0)
        return np.asarray(is_wrong @ np.abs(self.gain))

    def curvature(self, coef: Floats) -> Floats:
        """How the loss grows as the equation changes. States near the boundary count most."""
        values = self.design @ coef
        nearness = 1 - np.tanh(values / (values.std() + 1e-12)) ** 2
        return _gram(self.design, np.abs(self.gain) * (nearness + 1e-3))

    def refit(self, coef: Floats) -> Floats:
        """Weighted logistic regression, whose iterates are judged by hard routing."""
        weights = np.abs(self.gain) / np.abs(self.gain).sum()
        tried = [coef]
        coef = coef / (np.sqrt(weights @ (self.design @ coef) ** 2) + 1e-12)
        for _ in range(_NEWTON_STEPS):
            yes = (1 + np.tanh(self.design @ coef / 2)) / 2
            gradient = self.design.T @ (weights * (yes - (self.gain > 0))) + 1e-5 * coef
            hessian = (self.design.T * (weights * yes * (1 - yes))) @ self.design
            coef = coef - np.linalg.solve(hessian + 1e-5 * np.eye(len(coef)), gradient)
            tried.append(coef)
        return _best(self, tried)


@dataclass(frozen=True)
class EquationFit:
    """`act` turns outputs into actions on the scale of `targets`; `unit` is a large output."""

    design: Floats
    targets: Floats
    act: Callable[[Floats], Floats]
    unit: float
    ridge: float = 0.0

    def losses(self, coefs: Floats) -> Floats:
        errors = self.act(coefs @ self.design.T) - self.targets
        return np.asarray((errors**2).sum(axis=-1) + coefs**2 @ self._penalties)

    def curvature(self, coef: Floats) -> Floats:
        return _gram(self.design, self._slopes(coef) ** 2) + np.diag(self._penalties)

    def refit(self, coef: Floats) -> Floats:
        """Gauss-Newton steps, so that a state whose action is saturated anyway pulls at nothing."""
        tried = [coef]
        for _ in range(_GAUSS_NEWTON_STEPS):
            errors = self.act(self.design @ coef) - self.targets
            gradient = self.design.T @ (self._slopes(coef) * errors) + self._penalties * coef
            coef = coef - np.linalg.solve(self.curvature(coef), gradient)
            tried.append(coef)
        return _best(self, tried)

    @property
    def _penalties(self) -> Floats:
        n_rows, n_columns = self.design.shape
        return np.append(np.full(n_columns - 1, self.ridge * n_rows / self.unit**2), 0)

    def _slopes(self, coef: Floats) -> Floats:
        outputs, step = self.design @ coef, self.unit / 4
        return (self.act(outputs + step) - self.act(outputs - step)) / (2 * step)


Fit = SplitFit | EquationFit


def sparser_coefs(fit: Fit, coef: Floats) -> Floats:
    """Versions of `coef` that each lack one of its weakest terms, which the others make up for.

    This is Hassibi and Stork's Optimal Brain Surgeon. A long equation loses several terms at once.
    """
    inverse = np.linalg.inv(fit.curvature(coef))

    def without(term: int) -> Floats:
        sparser: Floats = coef - inverse[term] * (coef[term] / inverse[term, term])
        sparser[term] = 0.0
        return np.where(coef == 0, 0.0, sparser)

    def weakest_first() -> list[int]:
        terms = np.flatnonzero(coef[:-1])
        return list(terms[np.argsort(coef[terms] ** 2 / inverse[terms, terms])])

    for _ in range(len(coef) // 16):
        term = weakest_first()[0]
        coef = without(term)
        inverse = inverse - np.outer(inverse[term], inverse[term]) / inverse[term, term]
    return np.array([without(term) for term in weakest_first()[:_WEAKEST_TERMS]])


def _gram(design: Floats, weights: Floats) -> Floats:
    ridge = _RIDGE * weights.sum() + 1e-3 * weights.max(initial=0) + 1e-9
    return np.asarray((design.T * weights) @ design + ridge * np.eye(design.shape[1]))


def _best(fit: Fit, coefs: list[Floats]) -> Floats:
    return coefs[int(fit.losses(np.array(coefs)).argmin())]
