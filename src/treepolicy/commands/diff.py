"""`diff`: what changed from one policy to another."""

import warnings

from treepolicy.commands.options import DiffRequest
from treepolicy.controllers import resolver
from treepolicy.environments.loading import load_task, read_policy
from treepolicy.environments.matching import matched
from treepolicy.environments.seeds import evaluation_seeds
from treepolicy.environments.spaces import check_fits
from treepolicy.environments.task import Task
from treepolicy.errors import InputError
from treepolicy.policy import TreePolicy
from treepolicy.rollouts.episodes import parse_metrics
from treepolicy.rollouts.evaluation import Evaluation
from treepolicy.rollouts.testing import evaluate_all
from treepolicy.verification.requirements.reading import read_requirements, requirements_for
from treepolicy.views.diff import Diff, claim_changes


@DiffRequest.command
def diff(request: DiffRequest) -> Diff:
    """The rules that changed, where the two act differently, and what that does to the return.

    Both are checked against the file `claims`, and against the claims that either records.
    Both play in `env`, or else in the first environment that they record, if there is one, and in
    the scenarios that either records or that `vary` adds.
    """
    sources, env, options = [request.before, request.after], request.env, request.env_options
    for name, source in resolver.by_name(sources).items():
        if resolver.kind_of(source) != "tree":
            raise InputError(f"'{name}' has no rules to compare. `evaluate` compares returns.")
    are_objects = all(isinstance(source, TreePolicy) for source in sources)
    first, second = ("before", "after") if are_objects else resolver.by_name(sources)
    recorded = resolver.recorded_environment(sources, env, **options)
    task = None if env is None and recorded is None else load_task(env, recorded, **options)
    old, new = (
        read_policy(source, task.environment if task else None, describe=request.describe)
        for source in sources
    )
    if task is None:
        if request.metrics or request.vary:
            flag = "--metric" if request.metrics else "--vary"
            raise InputError(f"{flag} needs episodes. Name their environment with --env.")
        check_fits(new.schema, old.schema, policy=f"'{second}'", env=f"'{first}'")
        return Diff((first, second), old, new, claim_changes(old, new, request.claims))

    old, new = matched(old, task, f"'{first}'"), matched(new, task, f"'{second}'")
    claims = claim_changes(old, new, request.claims)  # A mistake shows before any episode.
    made = [one.provenance for one in (old, new) if one.provenance.env]
    if env is None and (made[0].env, made[0].env_kwargs) != (made[-1].env, made[-1].env_kwargs):
        warnings.warn(
            f"The two record different environments or arguments. Both play in that of {first}.",
            stacklevel=2,
        )
    before, after = _play(request, {first: old, second: new}, task)
    return Diff.of(before, after, claims)


def _play(request: DiffRequest, policies: dict[str, TreePolicy], task: Task) -> list[Evaluation]:
    """Each keeps its own claims and fallback, which decide its faulty steps."""
    before, after = (
        read_requirements(one.schema, recorded=one.provenance.requirements)
        for one in policies.values()
    )
    # `vary` may name a constant, to which the two may give different values.
    recorded = [*(after.constants or before.constants), *before.variations, *after.variations]
    old, _ = policies.values()
    players = [resolver.resolve_controller(one, task, name=name) for name, one in policies.items()]
    return evaluate_all(
        players,
        resolver.with_masks_for(task, players),
        requirements_for(task, old, require=recorded, vary=request.vary, no_requirements=True),
        evaluation_seeds(request.episodes, request.seed),
        metrics=parse_metrics(request.metrics),
        trace=True,
        title="Comparing",
        quiet=request.quiet,
    )
