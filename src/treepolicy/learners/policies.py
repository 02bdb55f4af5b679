"""From samples to a policy, with any learner and for any kind of action."""

import functools
from typing import Any

from treepolicy.documents import Document
from treepolicy.learners.heads import HeadSamples, fit_separate, fit_shared, fitting_as_well
from treepolicy.learners.preferences import fit_preferences
from treepolicy.learners.registry import LEARNERS
from treepolicy.learners.samples import Samples
from treepolicy.learners.scikit import fit_estimator
from treepolicy.policy import Floats, Graph, ProductGraph, Schema, TreePolicy
from treepolicy.policy.editing import merge_duplicates, with_plain_flags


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
    learn = (
        functools.partial(LEARNERS[learner].fit, settings=settings, depth=depth, seed=seed)
        if isinstance(learner, str)
        else functools.partial(fit_estimator, learner, seed=seed)
    )
    actions, starts = schema.actions, start.graphs if start else ()
    heads = HeadSamples.of_each(actions, samples, samples.targets if wanted is None else wanted)

    def tidy(graph: Graph) -> Graph:
        return merge_duplicates(with_plain_flags(graph, schema))

    if not actions.is_composite:
        if schema.masked:
            graph = fit_preferences(learn, samples, max_splits, *starts)
        else:
            graph = heads[0].fit(learn, max_splits, *starts)
        return TreePolicy(tidy(graph), schema)

    is_separate = start is not None and start.is_separate
    own = fit_separate(learn, heads, max_splits, starts if is_separate else ())
    forms = [
        *map(tidy, fit_shared(learn, heads, own, max_splits, depth)),
        ProductGraph([tidy(graph) for graph in own], actions),
    ]
    policies = fitting_as_well([TreePolicy(graph, schema) for graph in forms], heads)
    return min(policies, key=lambda policy: (policy.n_terms, policy.n_splits))
