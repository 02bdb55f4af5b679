"""Whether a policy's recorded claims hold for the program that an export writes."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from treepolicy.errors import PolicyError
from treepolicy.language import format_number
from treepolicy.policy import DiscreteActions, Schema, TreePolicy
from treepolicy.policy.single_precision import is_single
from treepolicy.verification.proofs.claims import Claim
from treepolicy.verification.proofs.proving import prove
from treepolicy.verification.proofs.verdicts import library_note
from treepolicy.verification.requirements.constants import constant_policy
from treepolicy.verification.requirements.reading import read_requirements


def prove_deployed(
    policy: TreePolicy, *, numbers: str = "float64", fallback: Any = None
) -> tuple[str, ...]:
    """Refuses a claim that is not proved in float32, and gives warnings of what no proof covers.

    `fallback` is the environment's action for an input that is not finite or not within bounds.
    """
    if not is_single(numbers) and fallback is None:
        return ()
    claims = read_requirements(policy.schema, recorded=policy.provenance.requirements).claims
    warnings = _prove_in_float32(policy, claims) if claims and is_single(numbers) else []
    if fallback is not None:
        warnings.append(_fallback_warning(policy.schema, claims, fallback, numbers))
    return tuple(filter(None, warnings))


def _prove_in_float32(policy: TreePolicy, claims: Sequence[Claim]) -> list[str]:
    verdicts = [prove(policy, claim, numbers="float32") for claim in claims]
    if failed := [str(verdict) for verdict in verdicts if not verdict.is_kept]:
        remedy = "Leave the rules a margin, declare bounds, or export in float64."
        raise PolicyError(
            "\n".join(["In float32, not every recorded claim is proved.", *failed, remedy])
        )
    pairs = zip(claims, verdicts, strict=True)
    return [*(f"'{c.name}' in float32: {v.note}" for c, v in pairs if v.note), library_note(policy)]


def _fallback_warning(schema: Schema, claims: Sequence[Claim], action: Any, numbers: str) -> str:
    """A faulty sensor may read anything, so the action must keep a claim without any bounds."""
    actions = schema.actions
    features = tuple(
        replace(f, low=None, high=None) if f.is_numeric and f.digit_of is None else f
        for f in schema.features
    )
    anywhere = replace(schema, features=features, actions=actions.with_rule("identity"))
    row = actions.as_rows(action).ravel().tolist()
    for head, at in zip(actions.heads, actions.slices, strict=True):
        if isinstance(head, DiscreteActions):
            row[at.start] = head.values.index(row[at.start])
    fallback = constant_policy(replace(anywhere, masked=False), row)
    broken = [c.name for c in claims if not prove(fallback, c, numbers=numbers).is_kept]
    described = actions.describe(action, partial(format_number, digits=7))
    if not broken:
        return ""
    return (
        f"The fallback, {described}, overrules the rules while an "
        "input is faulty, and these claims may then not hold:"
        + "".join(f"\n    {name}" for name in broken)
    )
