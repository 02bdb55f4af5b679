"""Several heads with a learner that knows one: a graph for each, or one graph that they share."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from treepolicy.errors import UnsupportedError
from treepolicy.learners.limits import size_limits
from treepolicy.learners.partition import with_blank_leaves
from treepolicy.learners.registry import Learn
from treepolicy.learners.samples import Samples
from treepolicy.learners.saturation import refit_leaves
from treepolicy.policy import (
    Actions,
    DiscreteActions,
    Floats,
    Graph,
    Ints,
    LinearLeaves,
    TreePolicy,
)
from treepolicy.policy.editing import unfold
from treepolicy.policy.graph import MAX_DEPTH
from treepolicy.policy.heads import Head

# A policy fits as well as the best if its loss is within this factor, or this margin for each head.
LOSS_FACTOR, LOSS_MARGIN = 1.05, 0.002
# The most combinations of choices that are learned as classes.
_MOST_COMBINATIONS = 64


@dataclass(frozen=True)
class HeadSamples:
    """One head's columns of the targets. `wanted` holds its numbers after the output rule."""

    head: Head
    samples: Samples
    wanted: Floats

    @classmethod
    def of_each(cls, actions: Actions, samples: Samples, wanted: Floats) -> list["HeadSamples"]:
        x, targets, weights = samples.x, samples.targets, samples.weights
        return [
            cls(head, Samples(x, targets[:, own], weights, head.is_regression), wanted[:, own])
            for head, own in zip(actions.heads, actions.output_slices, strict=True)
        ]

    def fit(self, learn: Learn, max_splits: int | None, start: Graph | None = None) -> Graph:
        graph = learn(self.samples, max_splits=max_splits, start=start)
        return refit_leaves(graph, self.samples.x, self.wanted, self.head)

    def fit_leaf(self, learn: Learn, rows: Ints) -> tuple[Floats, Floats]:
        """The weights and biases of this head's outputs in a shared leaf that `rows` reach."""
        samples = self.samples.take(rows)
        if not samples.is_regression:
            likeliest = (samples.weights @ samples.targets).argmax()
            return np.zeros((1, samples.x.shape[1])), np.array([likeliest], np.float64)
        leaves = HeadSamples(self.head, samples, self.wanted[rows]).fit(learn, 0).leaves
        assert isinstance(leaves, LinearLeaves)
        return leaves.weights[0], leaves.biases[0]

    def loss(self, outputs: Floats | Ints) -> float:
        """Of these leaf outputs, as a share of the loss of the best constant."""
        targets, weights = self.samples.targets, self.samples.weights
        if isinstance(self.head, DiscreteActions):
            regrets = targets.max(axis=1, keepdims=True) - targets
            losses = regrets[np.arange(len(regrets)), outputs.ravel().astype(np.int64)]
            constant = (weights @ regrets).min()
        else:
            given = self.head.apply_rule(np.asarray(outputs, np.float64))
            losses = ((given - self.wanted) ** 2).sum(axis=1)
            mean = np.average(self.wanted, axis=0, weights=weights)
            constant = weights @ ((self.wanted - mean) ** 2).sum(axis=1)
        if not constant or not np.ptp(self.wanted, axis=0).any():
            return 0.0
        return float(weights @ losses / constant)


def fit_separate(
    learn: Learn, heads: Sequence[HeadSamples], max_splits: int | None, starts: Sequence[Graph]
) -> list[Graph]:
    """The heads share `max_splits` evenly. What they leave over goes to the one that fits worst."""
    places = range(len(heads))

    def fit(place: int, limit: int | None) -> Graph:
        return heads[place].fit(learn, limit, _within(starts[place], limit) if starts else None)

    if max_splits is None:
        return [fit(place, None) for place in places]
    shares = [len(range(place, max_splits, len(heads))) for place in places]
    graphs = [fit(place, shares[place]) for place in places]
    losses = [h.loss(graph.outputs(h.samples.x)) for h, graph in zip(heads, graphs, strict=True)]
    worst = int(np.argmax(losses))
    limit = max_splits - sum(graph.n_splits for graph in graphs) + graphs[worst].n_splits
    if losses[worst] > LOSS_MARGIN and limit > shares[worst]:
        graphs[worst] = fit(worst, limit)
    return graphs


def fit_shared(
    learn: Learn,
    heads: Sequence[HeadSamples],
    own: Sequence[Graph],
    max_splits: int | None,
    depth: int | None,
) -> Iterator[Graph]:
    """Graphs that decide every head: on the splits of each head's `own` graph, and on splits
    that are learned for the combinations of choices.
    """
    for graph in own:
        yield _with_all_heads(learn, graph, heads)
    choices = [head.samples for head in heads if not head.samples.is_regression]
    if len(choices) > 1:
        most_splits, _ = size_limits(max_splits, depth, None, default_depth=MAX_DEPTH)
        joint = _combinations(choices, min(most_splits + 1, _MOST_COMBINATIONS))
        yield _with_all_heads(learn, learn(joint, max_splits=max_splits, start=None), heads)


def fitting_as_well(policies: list[TreePolicy], heads: Sequence[HeadSamples]) -> list[TreePolicy]:
    """Those whose loss, summed over the heads, is about the lowest."""

    def loss(policy: TreePolicy) -> float:
        outputs = [graph.outputs(heads[0].samples.x) for graph in policy.graphs]
        if len(outputs) < len(heads):
            outputs = [outputs[0][:, own] for own in policy.schema.actions.slices]
        return sum(head.loss(own) for head, own in zip(heads, outputs, strict=True))

    losses = list(map(loss, policies))
    allowed = max(LOSS_FACTOR * min(losses), min(losses) + LOSS_MARGIN * len(heads))
    return [policy for policy, one in zip(policies, losses, strict=True) if one <= allowed]


def _within(start: Graph, max_splits: int | None) -> Graph | None:
    """A head's share may have been larger when `start` was learned."""
    try:
        unfold(start, max_splits=start.n_splits if max_splits is None else max_splits)
    except UnsupportedError:
        return None
    return start


def _combinations(choices: Sequence[Samples], most: int) -> Samples:
    """A class for each of the `most` commonest combinations, on the rows that have one of them."""
    chosen = np.column_stack([samples.targets.argmax(axis=1) for samples in choices])
    x, weights = choices[0].x, choices[0].weights
    labels = np.unique(chosen, axis=0, return_inverse=True)[1].ravel()
    ranks = np.argsort(np.argsort(-np.bincount(labels, weights), kind="stable"))[labels]
    kept = ranks < most
    return Samples.of_labels(x[kept], ranks[kept], ranks[kept].max() + 1, weights[kept])


def _with_all_heads(learn: Learn, graph: Graph, heads: Sequence[HeadSamples]) -> Graph:
    """The splits of `graph`, with leaves that decide every head."""
    x, counted = heads[0].samples.x, np.flatnonzero(heads[0].samples.weights)
    graph = with_blank_leaves(graph, x[counted])
    leaves = [
        [head.fit_leaf(learn, counted[rows]) for head in heads]
        for rows in graph.rows_at_nodes(x[counted])[graph.n_splits :]
    ]
    weights, biases = (
        [np.concatenate([one[i] for one in leaf]) for leaf in leaves] for i in (0, 1)
    )
    return graph.replace(leaves=LinearLeaves(weights, biases))
