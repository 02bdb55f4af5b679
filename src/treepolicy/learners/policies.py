"""From samples to a policy, with any learner and for any kind of action.

A learner knows one head and no masks. Several heads get a graph each, or one that they share.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from treepolicy.documents import Document
from treepolicy.errors import UnsupportedError
from treepolicy.learners.leaves import refit_leaves, with_blank_leaves
from treepolicy.learners.registry import LEARNERS, Learn
from treepolicy.learners.samples import Samples, size_limits, spread
from treepolicy.learners.scikit import fit_estimator
from treepolicy.policy import (
    ClassLeaves,
    Flags,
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
from treepolicy.policy.preferences import with_preferences

# A policy fits as well as the best if its loss is within this factor, or this margin for each head.
LOSS_FACTOR, LOSS_MARGIN = 1.05, 0.002
# The most combinations of choices that are learned as classes.
_MOST_COMBINATIONS = 64
# An action is taken whenever it is allowed, if another is better in at most this share of cases.
_EXCEPTIONS = 0.02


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
    wanted = samples.targets if wanted is None else wanted
    heads = []
    for head, at in zip(actions.heads, actions.output_slices, strict=True):
        part = Samples(samples.x, samples.targets[:, at], samples.weights, head.is_regression)
        heads.append(HeadFitter(learn, head, part, wanted[:, at]))

    def tidy(graph: Graph) -> Graph:
        return merge_duplicates(with_plain_flags(graph, schema))

    if not actions.is_composite:
        if schema.masked:
            graph = fit_preferences(learn, samples, max_splits, *starts)
        else:
            graph = heads[0].fit(max_splits, *starts)
        return TreePolicy(tidy(graph), schema)

    is_separate = start is not None and start.is_separate
    own = _fit_separate(heads, max_splits, starts if is_separate else ())
    # A shared graph has the splits of one head's own, or those for the combinations of choices.
    shared, choices = list(own), [one.samples for one in heads if not one.head.is_regression]
    if len(choices) > 1:
        most_splits, _ = size_limits(max_splits, depth, None, default_depth=MAX_DEPTH)
        joint = _combinations(choices, min(most_splits + 1, _MOST_COMBINATIONS))
        shared.append(learn(joint, max_splits=max_splits))
    forms = [tidy(_with_all_heads(graph, heads)) for graph in shared]
    forms.append(ProductGraph([tidy(graph) for graph in own], actions))
    policies = _fitting_as_well([TreePolicy(graph, schema) for graph in forms], heads)
    return min(policies, key=lambda policy: (policy.n_terms, policy.n_splits))


@dataclass(frozen=True)
class HeadFitter:
    """For one head's columns of the targets. `wanted` holds its numbers after the output rule."""

    learn: Learn
    head: Head
    samples: Samples
    wanted: Floats

    @property
    def _scales(self) -> Floats:
        """Each number's range, or its spread if it has none, as a share of the largest."""
        half = np.ptp(self.head.bounds, axis=0) / 2
        sizes: Floats = np.where(np.isfinite(half) & (half > 0), half, spread(self.wanted)[1])
        return sizes / float(sizes.max())

    def fit(self, max_splits: int | None, start: Graph | None = None) -> Graph:
        """No learner may favour a number for its units. Classes and a tanh's inputs have none."""
        samples, zero = self.samples, np.zeros(1)
        scales = np.ones(1) if self.head.rule in (None, "tanh") else self._scales
        scaled = replace(samples, targets=samples.targets / scales)
        start = start and with_scaled_outputs(start, 1 / scales, zero)
        graph = self.learn(scaled, max_splits=max_splits, start=start)
        graph = with_scaled_outputs(graph, scales, zero)
        return refit_leaves(graph, samples.x, self.wanted, self.head)

    def fit_leaf(self, rows: Ints) -> Floats:
        """This head's part of a shared leaf that `rows` reach, as (outputs, columns and bias)."""
        samples = self.samples.take(rows)
        if not samples.is_regression:
            likeliest = (samples.weights @ samples.targets).argmax()
            return np.array([[0] * samples.x.shape[1] + [likeliest]], np.float64)
        graph = replace(self, samples=samples, wanted=self.wanted[rows]).fit(0)
        return np.column_stack([graph.leaf_weights[0], graph.leaf_biases[0]])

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
    heads: Sequence[HeadFitter], max_splits: int | None, starts: Sequence[Graph]
) -> list[Graph]:
    """The heads share `max_splits` evenly. What they leave over goes to the one that fits worst."""
    places = range(len(heads))

    def fit(place: int, limit: int | None) -> Graph:
        return heads[place].fit(limit, _within(starts[place], limit) if starts else None)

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


def _fitting_as_well(policies: list[TreePolicy], heads: Sequence[HeadFitter]) -> list[TreePolicy]:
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


def _with_all_heads(graph: Graph, heads: Sequence[HeadFitter]) -> Graph:
    """The splits of `graph`, with leaves that decide every head."""
    x, counted = heads[0].samples.x, np.flatnonzero(heads[0].samples.weights)
    graph = with_blank_leaves(graph, x[counted])
    reaching = graph.rows_at_nodes(x[counted])[graph.n_splits :]
    maps = np.hstack([[head.fit_leaf(counted[rows]) for rows in reaching] for head in heads])
    return graph.replace(leaves=LinearLeaves(maps[:, :, :-1], maps[:, :, -1]))


def fit_preferences(
    learn: Learn, samples: Samples, max_splits: int | None, start: Graph | None = None
) -> Graph:
    """Under masks, each class that the learner sees stands for one order of preference.

    No split is spent on what the mask says already. The leaves are ranked afresh at the end,
    and are as short as the masks in `samples` allow.
    """
    samples = samples.counted()
    x, targets, weights = samples.x, samples.targets, samples.weights
    allowed = np.ones(targets.shape, bool) if samples.masks is None else samples.masks
    scores = weights[:, None] * targets
    graph = with_preferences(Graph(x[:0], [], [], ClassLeaves([0])), x, allowed, targets, weights)
    (usual,) = graph.leaf_orders(allowed.shape[1])
    leading = usual[: _n_leading(usual, allowed, scores)]

    # What each row gains from "the leading actions, then this class, then the usual order".
    rows = np.arange(len(x))
    fallback = usual[allowed[:, usual].argmax(axis=1)]
    is_open = allowed & ~allowed[:, leading].any(axis=1, keepdims=True)
    gains = np.where(is_open, scores, scores[rows, fallback][:, None])
    gains -= gains.min(axis=1, keepdims=True)
    stakes = gains.sum(axis=1)
    if (kept := stakes > 0).any():
        by_order = Samples(x[kept], gains[kept] / stakes[kept, None], stakes[kept])
        if start is not None:
            # The class that stands for a leaf's order is its first that does not lead.
            orders = start.leaf_orders(len(usual))
            firsts = orders[np.arange(len(orders)), np.isin(orders, leading).argmin(axis=1)]
            start = start.replace(leaves=ClassLeaves(firsts))
        graph = learn(by_order, max_splits=max_splits, start=start)
    return with_preferences(with_blank_leaves(graph, x), x, allowed, targets, weights)


def _n_leading(order: Ints, allowed: Flags, scores: Floats) -> int:
    """How many of the first actions are taken whenever they are allowed."""
    best, undecided = scores.max(axis=1), np.ones(len(scores), bool)
    for count, action in enumerate(order):
        rows = undecided & allowed[:, action]
        if scores[rows, action].sum() < (1 - _EXCEPTIONS) * best[rows].sum():
            return count
        undecided &= ~rows
    return len(order)
