"""What the settings ask of a policy, and which policies are worth keeping."""

from collections.abc import Iterable, Iterator

import numpy as np

from treepolicy.environments.descriptions import is_excluded
from treepolicy.evaluation.candidates import Candidate
from treepolicy.evaluation.objective import Objective
from treepolicy.graph import Floats, Schema, TreePolicy
from treepolicy.graph.editing import with_unit_leads
from treepolicy.search.coefficients import coefs_of
from treepolicy.search.removals import Price, size_of, splits_only, terms_beyond
from treepolicy.search.settings import SimplificationSettings


def objective_for(
    settings: SimplificationSettings, baseline: Candidate, best_return: float | None
) -> Objective:
    if settings.min_return is not None:
        return Objective(best_return, min_mean=settings.min_return)
    return Objective(best_return).within(settings.tolerance, baseline)


def size_limits(settings: SimplificationSettings) -> list[tuple[Price, int]]:
    """Each limit as a price and the most that it may come to."""
    limits: list[tuple[Price, int]] = []
    if settings.max_splits is not None:
        limits.append((splits_only, settings.max_splits))
    if settings.max_terms_per_split is not None:
        limits.append((terms_beyond(settings.max_terms_per_split), 0))
    return limits


def is_small_enough(policy: TreePolicy, settings: SimplificationSettings) -> bool:
    return all(size_of(policy.graph, price) <= most for price, most in size_limits(settings))


def excluded_columns(policy: TreePolicy, described: Schema) -> list[int]:
    """The columns that the policy reads, although the description now excludes them."""
    is_read = np.count_nonzero(coefs_of(policy.graph)[:, :-1], axis=0)
    return [
        index
        for index, column in enumerate(policy.schema.columns)
        if is_read[index] and is_excluded(column.source, policy.schema, described)
    ]


def unmet_goals(
    policy: TreePolicy,
    validated: Candidate | None,
    settings: SimplificationSettings,
    described: Schema,
) -> Iterator[str]:
    mean = None if validated is None else validated.mean
    for limit in validated.violation.limits if validated else ():
        yield f"The best policy found does not keep this limit with a margin: {limit}."
    longest = np.count_nonzero(policy.graph.weights, axis=1).max(initial=0)
    if settings.max_splits is not None and policy.n_splits > settings.max_splits:
        yield f"It has {policy.n_splits} splits, more than {settings.max_splits}."
    if settings.max_terms_per_split is not None and longest > settings.max_terms_per_split:
        yield f"A split has {longest} terms, more than {settings.max_terms_per_split}."
    if settings.min_return is not None and mean is None:
        yield "Its validation return has not been measured."
    elif settings.min_return is not None and mean is not None and mean < settings.min_return:
        yield f"Its validation return is {mean:.6g}, below {settings.min_return:g}."
    for column in excluded_columns(policy, described):
        yield f"It reads '{policy.schema.columns[column].name}', which is excluded."


def best_at_each_size(scores: Iterable[Candidate], result: TreePolicy) -> tuple[Candidate, ...]:
    """Largest first. Among policies with as many splits, more terms must buy more return.

    The `result` always stands for its own size.
    """
    at_size: dict[tuple[int, int], Candidate] = {}
    for candidate in sorted(
        scores,
        key=lambda candidate: (
            candidate.policy == result,
            -candidate.violation.amount,
            candidate.mean,
        ),
    ):
        at_size[candidate.policy.n_splits, candidate.policy.n_terms] = candidate
    kept: list[Candidate] = []
    for _, candidate in sorted(at_size.items()):
        is_first_of_its_splits = not kept or kept[-1].policy.n_splits < candidate.policy.n_splits
        if is_first_of_its_splits or candidate.mean > kept[-1].mean or candidate.policy == result:
            kept.append(candidate)
    return tuple(reversed(kept))


def removed_unreached(given: TreePolicy, result: TreePolicy, x: Floats | None) -> tuple[int, ...]:
    """The splits of `given` that send all the states one way, and that `result` no longer asks."""
    if x is None:
        return ()
    visits = given.graph.edge_visits(x)
    asked = {question[:2] for question in with_unit_leads(result.graph).splits}
    questions = with_unit_leads(given.graph).splits
    one_way = np.flatnonzero((visits.min(axis=1) == 0) & visits.any(axis=1)).tolist()
    return tuple(split for split in one_way if questions[split][:2] not in asked)
