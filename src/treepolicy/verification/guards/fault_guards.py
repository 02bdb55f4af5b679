"""The fallback behind the guards, and the proof that a deployed policy keeps its claims.

Each claim gets a flag which says that all it reads is healthy, as one more condition. The ordinary
guards of those claims, around a constant policy, are then the rules of a faulty step.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

from treepolicy.errors import PolicyError
from treepolicy.language.conditions import Condition, Inequality, Joined, columns_in
from treepolicy.language.expression import Expression, apply, number
from treepolicy.policy import Feature, Schema, TreePolicy
from treepolicy.policy.faults import (
    Checks,
    column_expressions,
    folded,
    weighted_sum,
)
from treepolicy.policy.reference import FaultRules
from treepolicy.verification.guards.guards import Guards, with_features
from treepolicy.verification.proofs.claims import Claim, Vocabulary
from treepolicy.verification.proofs.forms import constant_policy
from treepolicy.verification.proofs.proving import prove
from treepolicy.verification.requirements.reading import read_requirements


def fault_rules(
    policy: TreePolicy, checks: Checks, *, proved_in: str | None = None
) -> FaultRules | None:
    """None if a faulty step is always refused. `proved_in` names an arithmetic to prove them in."""
    schema = policy.schema
    # Those whose signals the policy computes. `Requirements.recorded_in` gives it them all.
    claims = [c.on(schema) for c in _claims(policy) if set(c.signals) <= set(schema.signals)]
    acts_alone = list(map(_can_act_alone, claims))
    if policy.fallback is None and not any(acts_alone):
        return None

    raw = _claim_columns(schema)
    needs = [checks.of(raw[c] for c in columns_in(claim.rule) if c < len(raw)) for claim in claims]
    flags = [needed for needed in dict.fromkeys(needs) if needed]
    healthy = [folded("and", [Expression("healthy", index=c) for c in sorted(f)]) for f in flags]
    named = [Feature(f"<healthy {number}>", kind="flag") for number in range(1, len(flags) + 1)]
    flagged, first_flag = with_features(schema, named), len(raw) - len(schema.signals)

    def while_healthy(claim: Claim, needed: frozenset[int]) -> Claim:
        claim = claim.on(flagged)
        is_healthy = [Inequality(((first_flag + flags.index(needed), 1.0),), 0.5)] if needed else []
        return replace(claim, when=Joined("and", (*is_healthy, claim.when)))

    # Without a fallback a guard starts from the action at rest.
    actions, conditional = flagged.actions, list(map(while_healthy, claims, needs))
    at_rest = [0.0 if o.choices else min(max(0.0, o.low), o.high) for o in actions.outputs]
    row = at_rest if policy.fallback is None else actions.leaf_row(policy.fallback).tolist()
    constant = constant_policy(flagged, row)
    if proved_in and policy.fallback is not None:
        always = [c for c in claims if min(columns_in(c.rule), default=0) >= len(raw)]
        _require(constant, always, proved_in, "The fallback breaks a claim.", "Choose another.")
    guarded = Guards.of(conditional, flagged).apply(constant)
    if proved_in:
        problem = "While an input is faulty, a claim on healthy inputs would not be kept."
        _require(guarded, conditional, proved_in, problem, "Choose a fallback that keeps it.")

    own = guarded.schema
    columns = column_expressions(own)
    columns[own.n_feature_columns - len(flags) : own.n_feature_columns] = healthy
    if policy.fallback is not None:
        return FaultRules(guarded, columns, None)
    raw[first_flag:first_flag] = healthy
    triggers = (_expression(claim.when, raw) for claim in compress(conditional, acts_alone))
    return FaultRules(guarded, columns, folded("or", list(triggers)))


def check_deployable(policy: TreePolicy) -> None:
    """Refuses a policy that breaks a recorded claim, be it by its rules or by its fallback."""
    prove_claims(policy)
    if policy.fallback is not None:
        fault_rules(policy.played, Checks(policy.played), proved_in="float64")


def prove_claims(policy: TreePolicy, *, numbers: str = "float64", over: str = "") -> None:
    """Refuses a policy unless every recorded claim is proved. `over` says for what else."""
    remedy = "Mend the rules, or let `treepolicy simplify` guard them."
    problem = f"Not every recorded claim is proved{over}."
    if numbers == "float32":
        remedy = "Leave the rules a margin, declare bounds, or export in float64."
        problem = f"In float32, not every recorded claim is proved{over}."
    _require(policy, _claims(policy), numbers, problem, remedy)


def _require(
    policy: TreePolicy, claims: Sequence[Claim], numbers: str, problem: str, remedy: str
) -> None:
    verdicts = (prove(policy, claim, numbers=numbers) for claim in claims)
    if failed := [str(verdict) for verdict in verdicts if not verdict.is_kept]:
        raise PolicyError("\n".join([problem, *failed, remedy]))


def _claims(policy: TreePolicy) -> Sequence[Claim]:
    return read_requirements(policy.schema, recorded=policy.provenance.requirements).claims


def _can_act_alone(claim: Claim) -> bool:
    """Whether it names a situation, and says something there of every actuator."""
    situation, actions = columns_in(claim.when), Vocabulary(claim.schema).action_columns
    named = {actions[column].output.index for column in columns_in(claim.then) & actions.keys()}
    is_observed = bool(situation) and not situation & actions.keys()
    return is_observed and len(named) == claim.schema.actions.size


def _claim_columns(schema: Schema) -> list[Expression]:
    """Claims read the observation before any clamp or exclusion."""
    raw = column_expressions(Vocabulary(schema).raw)
    signals = (Expression("value", index=place) for place in schema.program.signals)
    return [*raw[: len(raw) - len(schema.signals)], *signals]


def _expression(condition: Condition, columns: list[Expression]) -> Expression:
    if isinstance(condition, Inequality):
        total = weighted_sum(condition.terms, columns)
        return apply(">" if condition.holds else "<=", total, number(condition.threshold))
    parts = [_expression(part, columns) for part in condition.parts]
    return folded(condition.joiner, parts, empty=condition.joiner == "and")
