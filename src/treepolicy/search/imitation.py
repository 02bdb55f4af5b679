"""How closely a smaller graph acts like a policy on the states that it visits. No episodes."""

import dataclasses
import functools

import numpy as np

from treepolicy.evaluation.trace import leaves_reached
from treepolicy.graph import (
    NO,
    YES,
    ClassLeaves,
    ContinuousActions,
    Floats,
    Graph,
    Ints,
    TreePolicy,
)
from treepolicy.graph.editing import merge_duplicates, to_raw_units, to_standard_units
from treepolicy.learners.samples import spread
from treepolicy.search.coefficients import coefs_of, output_units, owners, with_coefs
from treepolicy.search.refitting import EquationFit, Fit, SplitFit

_NEGLIGIBLE_LOSS = 1e-12


class Imitation:
    """Its graphs are in standard units: they begin as `start`, and `policy_of` ends them.

    A state's loss is 1 for another class, or the squared error of its standardised actions.
    """

    def __init__(self, policy: TreePolicy, x: Floats) -> None:
        self._policy = policy
        self._mean, self._scale = spread(x)
        self.x = (x - self._mean) / self._scale
        self._design = np.column_stack([self.x, np.ones(len(x))])
        self.start = self.graph_of(policy)

        graph, actions = policy.graph, policy.schema.actions
        self._targets = graph.leaves.outputs(leaves_reached(graph, x), x)
        if isinstance(actions, ContinuousActions):
            taken = actions.apply_rule(np.asarray(self._targets, dtype=np.float64))
            deviations = spread(taken)[1]
            self._targets = taken / deviations
            self._units = output_units(actions)
            self._acts = [
                functools.partial(_act, _only(actions, output), deviation)
                for output, deviation in enumerate(deviations)
            ]

    def graph_of(self, policy: TreePolicy) -> Graph:
        return to_standard_units(policy.graph, self._mean, self._scale)

    def policy_of(self, graph: Graph) -> TreePolicy:
        graph = to_raw_units(merge_duplicates(graph), self._mean, self._scale)
        return self._policy.with_graph(graph)

    def losses(self, graph: Graph) -> Floats:
        """(nodes, states): each state's loss, were it to enter the graph at each node."""
        table = np.zeros((graph.n_nodes, len(self.x)))
        if isinstance(graph.leaves, ClassLeaves):
            table[graph.n_splits :] = graph.leaves.classes[:, None] != self._targets
        else:
            equations = coefs_of(graph)[graph.n_splits :]
            for output, act in enumerate(self._acts):
                actions = act(equations[output :: len(self._acts)] @ self._design.T)
                table[graph.n_splits :] += (actions - self._targets[:, output]) ** 2
        coefs = coefs_of(graph)
        for split in reversed(range(graph.n_splits)):
            table[split] = self._through(coefs[split], table[graph.children[split]])
        return table

    def split_fit(self, columns: Ints, rows: Ints, sides: Floats) -> Fit:
        """`sides` holds the losses of the split's two children."""
        gain = sides[NO, rows] - sides[YES, rows]
        matters = np.abs(gain) > _NEGLIGIBLE_LOSS
        return SplitFit(self._design[rows[matters]][:, columns], gain[matters])

    def equation_fit(self, columns: Ints, rows: Ints, equation: int) -> Fit:
        output = equation % len(self._acts)
        targets = np.asarray(self._targets[rows, output], dtype=np.float64)
        design = self._design[rows][:, columns]
        return EquationFit(design, targets, self._acts[output], self._units[output])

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
        if isinstance(graph.leaves, ClassLeaves):
            return graph
        coefs, rows = coefs_of(graph), graph.rows_at_nodes(self.x)
        for equation, node in enumerate(owners(graph)[graph.n_splits :]):
            coef = coefs[graph.n_splits + equation]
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


def _only(actions: ContinuousActions, output: int) -> ContinuousActions:
    low, high = (tuple(bound[[output]]) for bound in actions.bounds)
    return dataclasses.replace(actions, names=("a",), low=low, high=high, units=None, shape=None)


def _act(action: ContinuousActions, deviation: float, outputs: Floats) -> Floats:
    return action.apply_rule(outputs) / deviation
