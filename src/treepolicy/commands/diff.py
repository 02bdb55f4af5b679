"""`diff`: what changed from one policy to another."""

import warnings
from collections.abc import Sequence
from typing import Unpack

from treepolicy.commands.evaluate import evaluate, name_entries
from treepolicy.controllers.resolver import default_name, kind_of, recorded_environment
from treepolicy.environments.environment import EnvLike
from treepolicy.environments.loading import EnvOptions, PolicyLike, load_task, read_policy
from treepolicy.environments.seeds import FIRST_TEST_SEED, TEST_EPISODES
from treepolicy.environments.spaces import check_fits
from treepolicy.errors import InputError, TreePolicyError
from treepolicy.files import PathLike
from treepolicy.policy import TreePolicy
from treepolicy.rollouts.comparison import Comparison
from treepolicy.rollouts.evaluation import Evaluation
from treepolicy.verification.proofs.claims import Vocabulary
from treepolicy.verification.proofs.proving import prove
from treepolicy.verification.proofs.rule_changes import rule_changes
from treepolicy.verification.proofs.verdicts import Verdict
from treepolicy.verification.requirements.reading import read_requirements
from treepolicy.views.diff import ClaimChange, Diff
from treepolicy.views.disagreement import Disagreement


def diff(
    before: PolicyLike,
    after: PolicyLike,
    env: EnvLike | None = None,
    *,
    claims: PathLike | None = None,
    episodes: int = TEST_EPISODES,
    seed: int = FIRST_TEST_SEED,
    metrics: str | Sequence[str] = (),
    quiet: bool = False,
    **options: Unpack[EnvOptions],
) -> Diff:
    """The rules that changed, where the two act differently, and what that does to the return.

    Both are checked against the file `claims`, and against the claims that either records.
    Both play in `env`, or else in the first environment that they record, if there is one.
    """
    for source in (before, after):
        if kind_of(source) != "tree":
            raise InputError(
                f"'{default_name(source)}' has no rules to compare. `evaluate` compares returns."
            )
    are_objects = isinstance(before, TreePolicy) and isinstance(after, TreePolicy)
    first, second = ("before", "after") if are_objects else name_entries([before, after])
    recorded = recorded_environment([before, after], env, **options)
    task = None if env is None and recorded is None else load_task(env, recorded, **options)
    old, new = (
        read_policy(source, task.environment if task else None, describe=options.get("describe"))
        for source in (before, after)
    )
    if task is None:
        if metrics:
            raise InputError("--metric needs episodes, and so an environment. Name it with --env.")
        check_fits(new.schema, old.schema, policy=f"'{second}'", env=f"'{first}'")
        changes = _claim_changes(old, new, _claim_texts(old, new, claims))
        return Diff((first, second), old, new, rule_changes(old, new), changes, None, None)

    _claim_texts(old, new, claims)  # A mistake in them shows before any episode is played.
    settings = [
        (made.env, made.env_kwargs) for made in (old.provenance, new.provenance) if made.env
    ]
    if env is None and settings[0] != settings[-1]:
        warnings.warn(
            f"The two record different environments or arguments. Both play in that of {first}.",
            stacklevel=2,
        )
    played = evaluate(
        {first: old, second: new},
        task.environment,
        episodes=episodes,
        seed=seed,
        metrics=metrics,
        no_requirements=True,
        trace=True,
        quiet=quiet,
        describe=options.get("describe"),
    )
    return diff_of(played[0], played[1], claims)


def diff_of(before: Evaluation, after: Evaluation, claims: PathLike | None) -> Diff:
    """For two policies that have played the same episodes."""
    old, new = before.policy, after.policy
    assert old is not None and new is not None
    return Diff(
        (before.name, after.name),
        old,
        new,
        rule_changes(old, new),
        _claim_changes(old, new, _claim_texts(old, new, claims)),
        Disagreement.of(before, after),
        Comparison([after, before]),
    )


def _claim_texts(old: TreePolicy, new: TreePolicy, file: PathLike | None) -> list[str]:
    """The file speaks in the later policy's names, and each policy's record in its own."""
    readings = [read_requirements(new.schema, requirements=file)]
    readings += [
        read_requirements(p.schema, recorded=p.provenance.requirements) for p in (old, new)
    ]
    return list(dict.fromkeys(claim.text for reading in readings for claim in reading.claims))


def _claim_changes(old: TreePolicy, new: TreePolicy, texts: list[str]) -> list[ClaimChange]:
    return [ClaimChange(text, _verdict(old, text), _verdict(new, text)) for text in texts]


def _verdict(policy: TreePolicy, text: str) -> Verdict | None:
    try:
        (claim,) = Vocabulary(policy.schema).claims(text, source="The claim")
    except TreePolicyError:
        return None
    return prove(policy, claim)
