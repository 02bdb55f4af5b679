"""Fits a smaller graph to act like a policy on the states that it visits. No episodes.

Each equation is fitted to the states at its node. A `design` holds its columns, then ones.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from treepolicy.learners.samples import spread
from treepolicy.policy import NO, YES, Actions, ContinuousActions, Floats, Graph, Ints
from treepolicy.policy.editing import merge_duplicates, to_raw_units, to_standard_units
from treepolicy.search.coefficients import coefs_of, number_heads, output_unit, reach, with_coefs
from treepolicy.search.episodes import States

_NEGLIGIBLE_LOSS, _RIDGE = 1e-12, 1e-4
_NEWTON_STEPS, _GAUSS_NEWTON_STEPS = 8, 2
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


class Imitation:
    """The imitation's graphs are in standard units: they begin as `start`,
    and `in_raw_units` ends them.

    A state's loss is 1 for each other choice, plus the squared error of its standardised numbers.
    A `ridge` keeps the leaves' weights small.
    """

    def __init__(
        self, graph: Graph, actions: Actions, states: States, *, ridge: float = 0.0
    ) -> None:
        self._mean, self._scale, self._ridge = states.x.mean(axis=0), reach(states.x), ridge
        self.x, self._allowed = (states.x - self._mean) / self._scale, states.allowed
        self._design = np.column_stack([self.x, np.ones(len(self.x))])
        self.start, self.numbers = self.in_standard_units(graph), number_heads(actions)
        outputs: Floats | Ints = graph.rows(states.x)
        if self._allowed is not None:
            outputs = self._masked_choices(graph)[
                graph.route(states.x), np.arange(len(self.x)), None
            ]
        self._acts = [
            functools.partial(_act, number, spread(_act(number, 1.0, given))[1] if number else 1.0)
            for number, given in zip(self.numbers, outputs.T, strict=True)
        ]
        self._targets = np.column_stack(
            [act(given) for act, given in zip(self._acts, outputs.T, strict=True)]
        )

    def in_standard_units(self, graph: Graph) -> Graph:
        return to_standard_units(graph, self._mean, self._scale)

    def in_raw_units(self, graph: Graph) -> Graph:
        return to_raw_units(merge_duplicates(graph), self._mean, self._scale)

    def losses(self, graph: Graph) -> Floats:
        """(nodes, states): each state's loss, were it to enter the graph at each node."""
        table, coefs = np.zeros((graph.n_nodes, len(self.x))), coefs_of(graph)
        if self._allowed is not None:
            table[graph.n_splits :] = self._masked_choices(graph) != self._targets[:, 0]
        else:
            for output, (act, number) in enumerate(zip(self._acts, self.numbers, strict=True)):
                equations = coefs[graph.n_splits + output :: len(self._acts)]
                errors = act(equations @ self._design.T) - self._targets[:, output]
                table[graph.n_splits :] += errors**2 if number else errors != 0
        for split in reversed(range(graph.n_splits)):
            table[split] = self._through(coefs[split], table[graph.children[split]])
        return table

    def _masked_choices(self, graph: Graph) -> Ints:
        """(leaves, states): the class that each leaf would choose."""
        assert self._allowed is not None
        orders = graph.leaf_orders(self._allowed.shape[1])
        return np.array([order[self._allowed[:, order].argmax(axis=1)] for order in orders])

    def split_fit(self, columns: Ints, rows: Ints, sides: Floats) -> Fit:
        """`sides` holds the losses of the split's two children."""
        gain = sides[NO, rows] - sides[YES, rows]
        matters = np.abs(gain) > _NEGLIGIBLE_LOSS
        return SplitFit(self._design[rows[matters]][:, columns], gain[matters])

    def equation_fit(self, columns: Ints, rows: Ints, equation: int) -> Fit:
        output = equation % len(self._acts)
        number, design = self.numbers[output], self._design[rows][:, columns]
        assert number is not None
        targets, act = self._targets[rows, output], self._acts[output]
        return EquationFit(design, targets, act, output_unit(number), self._ridge)

    def refit(self, graph: Graph) -> Graph:
        """One sweep of tree alternating optimisation. No equation gains a term."""
        return self._refit_leaves(self._refit_splits(self._refit_leaves(graph)))

    def _refit_splits(self, graph: Graph) -> Graph:
        coefs, rows, table = coefs_of(graph), graph.rows_at_nodes(self.x), self.losses(graph)
        for split in reversed(range(graph.n_splits)):
            columns, sides = columns_of(coefs[split]), table[graph.children[split]]
            _improve(coefs[split], columns, self.split_fit(columns, rows[split], sides))
            table[split] = self._through(coefs[split], sides)
        return with_coefs(graph, coefs)

    def _refit_leaves(self, graph: Graph) -> Graph:
        coefs, rows = coefs_of(graph), graph.rows_at_nodes(self.x)
        for equation, coef in enumerate(coefs[graph.n_splits :]):
            leaf, output = divmod(equation, len(self.numbers))
            if self.numbers[output] is not None:
                columns, node = columns_of(coef), graph.n_splits + leaf
                _improve(coef, columns, self.equation_fit(columns, rows[node], equation))
        return with_coefs(graph, coefs)

    def _through(self, coef: Floats, sides: Floats) -> Floats:
        return np.asarray(np.where(self._design @ coef > 0, sides[YES], sides[NO]))


def columns_of(coef: Floats) -> Ints:
    """The places of an equation's terms, and that of its constant."""
    return np.append(np.flatnonzero(coef[:-1]), len(coef) - 1)


def _improve(coef: Floats, columns: Ints, fit: Fit) -> None:
    if fit.losses(coef[columns]) > _NEGLIGIBLE_LOSS:
        coef[columns] = fit.refit(coef[columns])


def _act(number: ContinuousActions | None, deviation: Floats | float, outputs: Floats) -> Floats:
    return outputs if number is None else number.apply_rule(outputs) / deviation
