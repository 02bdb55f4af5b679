"""Fits one form to the states at its node. `design` holds the columns that it reads, then ones."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from treepolicy.graph import Floats

_RIDGE = 1e-4
_NEWTON_STEPS = 8
_GAUSS_NEWTON_STEPS = 2
_WEAKEST_TERMS = 4


@dataclass(frozen=True)
class SplitFit:
    """`gain` is the loss that a state is spared by going to `yes` rather than to `no`."""

    design: Floats
    gain: Floats

    def losses(self, forms: Floats) -> Floats:
        is_wrong = (forms @ self.design.T > 0) != (self.gain > 0)
        return np.asarray(is_wrong @ np.abs(self.gain))

    def curvature(self, form: Floats) -> Floats:
        """How the loss grows as the form changes. States near the boundary count most."""
        values = self.design @ form
        nearness = 1 - np.tanh(values / (values.std() + 1e-12)) ** 2
        return _gram(self.design, np.abs(self.gain) * (nearness + 1e-3))

    def refit(self, form: Floats) -> Floats:
        """Weighted logistic regression, whose iterates are judged by hard routing."""
        weights = np.abs(self.gain) / np.abs(self.gain).sum()
        tried = [form]
        form = form / (np.sqrt(weights @ (self.design @ form) ** 2) + 1e-12)
        for _ in range(_NEWTON_STEPS):
            yes = (1 + np.tanh(self.design @ form / 2)) / 2
            gradient = self.design.T @ (weights * (yes - (self.gain > 0))) + 1e-5 * form
            hessian = (self.design.T * (weights * yes * (1 - yes))) @ self.design
            form = form - np.linalg.solve(hessian + 1e-5 * np.eye(len(form)), gradient)
            tried.append(form)
        return _best(self, tried)


@dataclass(frozen=True)
class EquationFit:
    """`act` turns outputs into actions on the scale of `targets`; `unit` is a large output."""

    design: Floats
    targets: Floats
    act: Callable[[Floats], Floats]
    unit: float

    def losses(self, forms: Floats) -> Floats:
        errors = self.act(forms @ self.design.T) - self.targets
        return np.asarray((errors**2).sum(axis=-1))

    def curvature(self, form: Floats) -> Floats:
        return _gram(self.design, self._slopes(form) ** 2)

    def refit(self, form: Floats) -> Floats:
        """Gauss-Newton steps, so that a state whose action is saturated anyway pulls at nothing."""
        tried = [form]
        for _ in range(_GAUSS_NEWTON_STEPS):
            errors = self.act(self.design @ form) - self.targets
            gradient = self.design.T @ (self._slopes(form) * errors)
            form = form - np.linalg.solve(self.curvature(form), gradient)
            tried.append(form)
        return _best(self, tried)

    def _slopes(self, form: Floats) -> Floats:
        outputs, step = self.design @ form, self.unit / 4
        return (self.act(outputs + step) - self.act(outputs - step)) / (2 * step)


Fit = SplitFit | EquationFit


def thinner_forms(fit: Fit, form: Floats) -> Floats:
    """Versions of `form` that each lack one of its weakest terms, which the others make up for.

    This is Hassibi and Stork's Optimal Brain Surgeon. A long form loses several terms at once.
    """
    inverse = np.linalg.inv(fit.curvature(form))

    def without(term: int) -> Floats:
        thinner: Floats = form - inverse[term] * (form[term] / inverse[term, term])
        thinner[term] = 0.0
        return np.where(form == 0, 0.0, thinner)

    def weakest_first() -> list[int]:
        terms = np.flatnonzero(form[:-1])
        return list(terms[np.argsort(form[terms] ** 2 / inverse[terms, terms])])

    for _ in range(len(form) // 16):
        term = weakest_first()[0]
        form = without(term)
        inverse = inverse - np.outer(inverse[term], inverse[term]) / inverse[term, term]
    return np.array([without(term) for term in weakest_first()[:_WEAKEST_TERMS]])


def _gram(design: Floats, weights: Floats) -> Floats:
    ridge = _RIDGE * weights.sum() + 1e-3 * weights.max(initial=0) + 1e-9
    return np.asarray((design.T * weights) @ design + ridge * np.eye(design.shape[1]))


def _best(fit: Fit, forms: list[Floats]) -> Floats:
    return forms[int(fit.losses(np.array(forms)).argmin())]
