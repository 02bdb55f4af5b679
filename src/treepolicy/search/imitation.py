"""How closely a smaller graph acts like a policy on the states that it visits. No episodes."""

import functools

import numpy as np

from treepolicy.learners.samples import spread
from treepolicy.policy import (
    NO,
    YES,
    Actions,
    ClassLeaves,
    ContinuousActions,
    Floats,
    Graph,
    Ints,
)
from treepolicy.policy.editing import merge_duplicates, to_raw_units, to_standard_units
from treepolicy.search.coefficients import (
    coefs_of,
    number_heads,
    output_unit,
    owners,
    reach,
    with_coefs,
)
from treepolicy.search.episodes import States
from treepolicy.search.refitting import EquationFit, Fit, SplitFit

_NEGLIGIBLE_LOSS = 1e-12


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
        assert self._allowed is not None and isinstance(graph.leaves, ClassLeaves)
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
        for equation, node in enumerate(owners(graph)[graph.n_splits :]):
            coef = coefs[graph.n_splits + equation]
            if self.numbers[equation % len(self.numbers)] is not None:
                columns = columns_of(coef)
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
