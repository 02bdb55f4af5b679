"""From samples to a policy, with any learner and for any kind of action.

A learner knows one head. Several get a graph each, or one graph that they share.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from treepolicy.documents import Document
from treepolicy.errors import UnsupportedError
from treepolicy.learners.leaves import refit_leaves, with_blank_leaves
from treepolicy.learners.limits import size_limits
from treepolicy.learners.preferences import fit_preferences
from treepolicy.learners.registry import LEARNERS, Learn
from treepolicy.learners.samples import Samples, spread
from treepolicy.learners.scikit import fit_estimator
from treepolicy.policy import (
    Floats,
    Graph,
    Head,
    Ints,
    LinearLeaves,
    ProductGraph,
    Schema,
    TreePolicy,
)
from treepolicy.policy.editing import (
    merge_duplicates,
    unfold,
    with_plain_flags,
    with_scaled_outputs,
)
from treepolicy.policy.graph import MAX_DEPTH

# A policy fits as well as the best if its loss is within this factor, or this margin for each head.
LOSS_FACTOR, LOSS_MARGIN = 1.05, 0.002
# The most combinations of choices that are learned as classes.
_MOST_COMBINATIONS = 64


def fit_policy(
    learner: Any,
    samples: Samples,
    schema: Schema,
    settings: Document | None,
    *,
    max_splits: int | None,
    depth: int | None,
    seed: int,
    start: TreePolicy | None = None,
    wanted: Floats | None = None,
) -> TreePolicy:
    """`learner` is a name in `LEARNERS`, or a scikit-learn estimator, which sets its own size.
    `max_splits` limits all the graphs together, and `depth` each one.

    `wanted` is laid out as the targets, and holds each number as it is after the output rule.
    Several heads get a graph each or share one, whichever fits as well with fewer terms.
    """
    fit = LEARNERS[learner].fit if isinstance(learner, str) else partial(fit_estimator, learner)
    learn = partial(fit, settings=settings, depth=depth, seed=seed)
    actions, starts = schema.actions, start.graphs if start else ()
    x, targets, weights = samples.x, samples.targets, samples.weights
    wanted = targets if wanted is None else wanted
    heads = [
        HeadSamples(head, Samples(x, targets[:, own], weights, head.is_regression), wanted[:, own])
        for head, own in zip(actions.heads, actions.output_slices, strict=True)
    ]

    def tidy(graph: Graph) -> Graph:
        return merge_duplicates(with_plain_flags(graph, schema))

    if not actions.is_composite:
        if schema.masked:
            graph = fit_preferences(learn, samples, max_splits, *starts)
        else:
            graph = heads[0].fit(learn, max_splits, *starts)
        return TreePolicy(tidy(graph), schema)

    is_separate = start is not None and start.is_separate
    own = _fit_separate(learn, heads, max_splits, starts if is_separate else ())
    forms = [
        *map(tidy, _fit_shared(learn, heads, own, max_splits, depth)),
        ProductGraph([tidy(graph) for graph in own], actions),
    ]
    policies = _fitting_as_well([TreePolicy(graph, schema) for graph in forms], heads)
    return min(policies, key=lambda policy: (policy.n_terms, policy.n_splits))


@dataclass(frozen=True)
class HeadSamples:
    """One head's columns of the targets. `wanted` holds its numbers after the output rule."""

    head: Head
    samples: Samples
    wanted: Floats

    @property
    def _scales(self) -> Floats:
        """Each number's range, or its spread if it has none, as a share of the largest."""
        half = np.ptp(self.head.bounds, axis=0) / 2
        sizes: Floats = np.where(np.isfinite(half) & (half > 0), half, spread(self.wanted)[1])
        return sizes / float(sizes.max())

    def fit(self, learn: Learn, max_splits: int | None, start: Graph | None = None) -> Graph:
        """No learner may favour a number for its units. Classes and a tanh's inputs have none."""
        samples, zero = self.samples, np.zeros(1)
        scales = np.ones(1) if self.head.rule in (None, "tanh") else self._scales
        scaled = replace(samples, targets=samples.targets / scales)
        start = start and with_scaled_outputs(start, 1 / scales, zero)
        graph = with_scaled_outputs(learn(scaled, max_splits=max_splits, start=start), scales, zero)
        return refit_leaves(graph, samples.x, self.wanted, self.head)

    def fit_leaf(self, learn: Learn, rows: Ints) -> tuple[Floats, Floats]:
        """The weights and biases of this head's outputs in a shared leaf that `rows` reach."""
        samples = self.samples.take(rows)
        if not samples.is_regression:
            likeliest = (samples.weights @ samples.targets).argmax()
            return np.zeros((1, samples.x.shape[1])), np.array([likeliest], np.float64)
        graph = HeadSamples(self.head, samples, self.wanted[rows]).fit(learn, 0)
        return graph.leaf_weights[0], graph.leaf_biases[0]

    def loss(self, outputs: Floats) -> float:
        """Of these leaf outputs, as a share of the loss of the best constant."""
        targets, weights = self.samples.targets, self.samples.weights
        if not self.samples.is_regression:
            regrets = targets.max(axis=1, keepdims=True) - targets
            losses = regrets[np.arange(len(regrets)), outputs.ravel().astype(np.int64)]
            constant = (weights @ regrets).min()
        else:
            importance = self._scales**-2
            losses = (self.head.apply_rule(outputs) - self.wanted) ** 2 @ importance
            mean = np.average(self.wanted, axis=0, weights=weights)
            constant = weights @ (self.wanted - mean) ** 2 @ importance
        if not constant or not np.ptp(self.wanted, axis=0).any():
            return 0.0
        return float(weights @ losses / constant)


def _fit_separate(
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
    losses = [h.loss(graph.rows(h.samples.x)) for h, graph in zip(heads, graphs, strict=True)]
    worst = int(np.argmax(losses))
    limit = max_splits - sum(graph.n_splits for graph in graphs) + graphs[worst].n_splits
    if losses[worst] > LOSS_MARGIN and limit > shares[worst]:
        graphs[worst] = fit(worst, limit)
    return graphs


def _fit_shared(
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
        yield _with_all_heads(learn, learn(joint, max_splits=max_splits), heads)


def _fitting_as_well(policies: list[TreePolicy], heads: Sequence[HeadSamples]) -> list[TreePolicy]:
    """Those whose loss, summed over the heads, is about the lowest."""

    def loss(policy: TreePolicy) -> float:
        outputs, slices = policy.graph.rows(heads[0].samples.x), policy.schema.actions.slices
        return sum(head.loss(outputs[:, at]) for head, at in zip(heads, slices, strict=True))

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
