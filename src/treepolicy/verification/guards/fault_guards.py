"""The fallback behind the guards, and the proof that a deployed policy keeps its claims.

Each claim gets a flag which says that all it reads is healthy, as one more condition. The ordinary
guards of those claims, around a constant policy, are then the rules of a faulty step.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from treepolicy.errors import PolicyError
from treepolicy.language.conditions import Condition, Inequality, Joined, inequalities_of
from treepolicy.language.expression import Expression, apply, number
from treepolicy.policy import Feature, Schema, TreePolicy
from treepolicy.policy.faults import Checks, column_expression, folded, weighted_sum
from treepolicy.policy.graph import constant_graph
from treepolicy.policy.reference import FaultRules
from treepolicy.verification.guards.guards import Guards
from treepolicy.verification.proofs.claims import Claim, Vocabulary
from treepolicy.verification.proofs.proving import prove
from treepolicy.verification.requirements.reading import read_requirements


def fault_rules(
    policy: TreePolicy, checks: Checks, *, proved_in: str | None = None
) -> FaultRules | None:
    """None if a faulty step is always refused. `proved_in` names an arithmetic to prove them in."""
    schema = policy.schema
    claims = _followed_claims(policy, schema)
    triggers = [index for index, claim in enumerate(claims) if _can_act_alone(claim)]
    if policy.fallback is None and not triggers:
        return None

    raw = _claim_columns(schema)
    needs = [checks.of(raw[c] for c in _columns_in(claim.rule) if c < len(raw)) for claim in claims]
    flags = [needed for needed in dict.fromkeys(needs) if needed]
    flagged = _with_flags(schema, len(flags))
    claims = _followed_claims(policy, flagged)
    first_action = Vocabulary(flagged).first_action
    first_flag = first_action - len(schema.signals) - len(flags)
    for index, (claim, needed) in enumerate(zip(claims, needs, strict=True)):
        if needed:
            is_healthy = Inequality(((first_flag + flags.index(needed), 1.0),), 0.5)
            claims[index] = replace(claim, when=Joined("and", (is_healthy, claim.when)))

    # Without a fallback a guard starts from the action at rest.
    actions = flagged.actions
    at_rest = [0.0 if o.choices else min(max(0.0, o.low), o.high) for o in actions.outputs]
    row = at_rest if policy.fallback is None else actions.leaf_row(policy.fallback)
    constant = TreePolicy(constant_graph(actions, len(flagged.columns), row), flagged)
    if proved_in and policy.fallback is not None:
        always = [c for c in claims if min(_columns_in(c.rule), default=0) >= first_action]
        _require(constant, always, proved_in, "The fallback breaks a claim.", "Choose another.")
    guarded = Guards.of(claims, flagged).apply(constant) if claims else constant
    if proved_in:
        problem = "While an input is faulty, a claim on healthy inputs would not be kept."
        _require(guarded, claims, proved_in, problem, "Choose a fallback that keeps it.")

    healthy = [folded("and", [Expression("healthy", index=c) for c in sorted(f)]) for f in flags]

    def with_flags(columns: list[Expression]) -> list[Expression]:
        end = len(columns) - len(schema.signals)
        return [*columns[: end - len(flags)], *healthy, *columns[end:]]

    own = guarded.schema
    columns = with_flags([column_expression(own, c) for c in range(len(own.columns))])
    if policy.fallback is not None:
        return FaultRules(guarded, columns, None)
    raw = with_flags(_claim_columns(flagged))
    return FaultRules(
        guarded, columns, folded("or", [_expression(claims[k].when, raw) for k in triggers])
    )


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
    _require(policy, _claims(policy, policy.schema), numbers, problem, remedy)


def _require(
    policy: TreePolicy, claims: Sequence[Claim], numbers: str, problem: str, remedy: str
) -> None:
    verdicts = (prove(policy, claim, numbers=numbers) for claim in claims)
    if failed := [str(verdict) for verdict in verdicts if not verdict.is_kept]:
        raise PolicyError("\n".join([problem, *failed, remedy]))


def _claims(policy: TreePolicy, schema: Schema) -> list[Claim]:
    return list(read_requirements(schema, recorded=policy.provenance.requirements).claims)


def _followed_claims(policy: TreePolicy, schema: Schema) -> list[Claim]:
    """Those whose signals the policy computes. `Requirements.recorded_in` gives it them all."""
    claims = (
        claim for claim in _claims(policy, schema) if set(claim.signals) <= set(schema.signals)
    )
    return [claim.on(schema) for claim in claims]


def _can_act_alone(claim: Claim) -> bool:
    """Whether it names a situation, and says something there of every actuator."""
    vocabulary, heads = Vocabulary(claim.schema), claim.schema.actions.heads
    situation, columns = _columns_in(claim.when), vocabulary.action_columns
    places = (columns[column] for column in _columns_in(claim.then) & columns.keys())
    named = {(head, 0 if heads[head].choices else place) for head, place in places}
    is_observed = bool(situation) and not situation & columns.keys()
    return is_observed and len(named) == claim.schema.actions.size


def _with_flags(schema: Schema, count: int) -> Schema:
    """With further features, and with leaves that hold the action itself."""
    flags = (Feature(f"<healthy {number + 1}>", kind="flag") for number in range(count))
    heads = (
        h.with_rule("clip") if np.isfinite(h.bounds).any() else h for h in schema.actions.heads
    )
    return replace(
        schema,
        features=(*schema.features, *flags),
        actions=schema.actions.with_heads(list(heads)),
        container="array",
        parts=(),
    )


def _claim_columns(schema: Schema) -> list[Expression]:
    """Claims read the observation before any clamp or exclusion."""
    raw = Vocabulary(schema).raw
    features = range(len(raw.columns) - len(schema.signals))
    signals = (Expression("value", index=place) for place in schema.program.signals)
    return [*(column_expression(raw, column) for column in features), *signals]


def _columns_in(condition: Condition) -> set[int]:
    return {column for question in inequalities_of(condition) for column, _ in question.terms}


def _expression(condition: Condition, columns: list[Expression]) -> Expression:
    if isinstance(condition, Inequality):
        total = weighted_sum(condition.terms, columns)
        return apply(">" if condition.holds else "<=", total, number(condition.threshold))
    parts = [_expression(part, columns) for part in condition.parts]
    return folded(condition.joiner, parts, empty=condition.joiner == "and")
