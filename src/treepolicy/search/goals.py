"""What the settings ask of a policy, and which policies are worth keeping."""

from collections.abc import Iterable, Iterator

import numpy as np

from treepolicy.language.formatter import NodeFormatter
from treepolicy.policy import TreePolicy
from treepolicy.policy.editing import with_unit_leads
from treepolicy.rollouts.candidates import Candidate
from treepolicy.rollouts.objective import Objective
from treepolicy.search.episodes import SearchEpisodes
from treepolicy.search.settings import SimplificationSettings


def objective_for(
    settings: SimplificationSettings, baseline: Candidate, best_return: float | None
) -> Objective:
    if settings.min_return is not None:
        return Objective(best_return, min_mean=settings.min_return)
    objective = Objective(best_return).within(settings.tolerance, baseline)
    if settings.max_terms is None:
        return objective
    return Objective(best_return, min_mean=objective.min_mean)  # The best is the best on average.


def unmet_goals(validated: Candidate | None, settings: SimplificationSettings) -> Iterator[str]:
    for limit in validated.violation.limits if validated else ():
        yield f"The best policy found does not keep this limit with a margin: {limit}."
    if settings.min_return is None:
        return
    if validated is None:
        yield "Its validation return has not been measured."
    elif validated.mean < settings.min_return:
        yield f"Its validation return is {validated.mean:.6g}, below {settings.min_return:g}."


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


def unreached(given: TreePolicy, episodes: SearchEpisodes) -> set[int]:
    """The splits of a person's own rules that send all the states one way."""
    if given.provenance.method is not None or not given.n_splits:
        return set()
    x = episodes.visit(given, episodes.n_screening)[1].x
    visits = np.concatenate([graph.edge_visits(x) for graph in given.graphs])
    return set(np.flatnonzero((visits.min(axis=1) == 0) & visits.any(axis=1)).tolist())


def no_longer_asked(given: TreePolicy, result: TreePolicy, splits: set[int]) -> tuple[str, ...]:
    """The questions of those splits of `given` that `result` does not ask."""
    before, after = _questions(given), _questions(result)
    asked = {question for both_sides in after for question in both_sides}
    return tuple(before[split][0] for split in sorted(splits) if before[split][0] not in asked)


def _questions(policy: TreePolicy) -> list[tuple[str, str]]:
    """Of each split's two sides, in a form that does not depend on its scale."""
    parts = (part.with_graph(with_unit_leads(part.graph)) for part in policy.subpolicies)
    return [
        (formatter.question(split), formatter.question(split, holds=False))
        for formatter in map(NodeFormatter, parts)
        for split in range(formatter.policy.n_splits)
    ]
