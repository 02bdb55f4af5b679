"""Decides a claim for every observation within the bounds."""

import contextlib
import math
from collections.abc import Iterable
from dataclasses import replace

from treepolicy.errors import InputError
from treepolicy.language import format_number
from treepolicy.language.conditions import ALWAYS, Condition, Inequality, mapped, truth
from treepolicy.language.literals import format_name
from treepolicy.policy import Feature, Schema, Signal, TreePolicy
from treepolicy.policy.arithmetic import EVERYTHING, FLOAT64, MIN_PROOF_RANGE
from treepolicy.policy.single_precision import arithmetic_of
from treepolicy.verification.proofs.claims import Claim, Vocabulary, with_claimed_signals
from treepolicy.verification.proofs.forms import constant_policy
from treepolicy.verification.proofs.paths import OutOfBudgetError, PathSearch
from treepolicy.verification.proofs.verdicts import Counterexample, Status, Verdict
from treepolicy.verification.proofs.witnesses import Witnesses, is_plain

DEFAULT_BUDGET = 10_000

# After this many counterexamples that may be unreachable, the search for a surer one ends.
_MOST_UNSURE = 12
_ON_A_BOUNDARY = "It lies within rounding error of a boundary; a little margin may mend the claim."
_TOO_THIN = "The claim fails or holds only within rounding error. Leave it a little margin."
_ASSUMED = "A proof lets a memory, and what is not linear, take any value within its range."
_MASKED = "That is under every mask that allows some action which keeps the claim."


def prove(
    policy: TreePolicy, claim: Claim, *, budget: int = DEFAULT_BUDGET, numbers: str = "float64"
) -> Verdict:
    """`budget` is the most linear programs to solve. `numbers` names the policy's arithmetic."""
    arithmetic = arithmetic_of(numbers)
    if (schema := with_claimed_signals(_as_declared(_as_seen(policy)), [claim])) != policy.schema:
        policy = policy.with_schema(schema)
    search = PathSearch(arithmetic.rounded(policy), arithmetic, budget=budget)
    claim, vocabulary = claim.on(schema).rounded(arithmetic), search.vocabulary
    violation = claim.rule.negated()
    example, why_undecided = _refuted(search, search.witnesses(violation))

    def verdict(status: Status, *notes: str) -> Verdict:
        note = " ".join(filter(None, notes))
        return Verdict(claim.text, status, example, note, search.solver.n_programs)

    if example is not None:
        note = "" if is_plain(example) else _ON_A_BOUNDARY
        return verdict("counterexample", _ASSUMED if example.may_be_unreachable else note)
    if why_undecided:
        return verdict("undecided", why_undecided)

    # The claim holds either way, so running out of budget here is no fault.
    status: Status = "proved"
    reach, note = search.reach, _reach_note(search)
    meets_when = search.witnesses(_for_some_action(claim.when, vocabulary))
    with contextlib.suppress(OutOfBudgetError):
        if next(search.candidates(meets_when), None) is None:
            status, reach, note = "vacuous", search.reach, _reach_note(search)
    if reach < MIN_PROOF_RANGE:
        return verdict("undecided", note, "Declare narrower bounds.")
    is_masked = schema.masked and status == "proved" and vocabulary.mentions_action(violation)
    return verdict(status, _MASKED if is_masked else "", note)


def refuse_vacuous(claims: Iterable[Claim], policy: TreePolicy | None = None) -> None:
    """Such a claim would pass every gate, and protect nothing."""
    for claim in claims:
        verdict = prove(policy or constant_policy(claim.schema), replace(claim, then=ALWAYS))
        if verdict.status == "vacuous":
            raise InputError(
                "No observation within the declared bounds meets the condition of this claim, so "
                f"it says nothing:\n    {claim.text}\nCheck its numbers and units, or the bounds."
            )


def _as_seen(policy: TreePolicy) -> Schema:
    """Bounds that its episodes have left are not relied on."""
    schema, seen = policy.schema, policy.provenance.outside_bounds

    def widened(feature: Feature) -> Feature:
        ends = (*feature.bounds, *seen[feature.name])
        return replace(feature, low=min(ends), high=max(ends))

    features = tuple(
        widened(f) if f.name in seen and not f.digit_of else f for f in schema.features
    )
    return replace(schema, features=features) if seen else schema


def _as_declared(schema: Schema) -> Schema:
    """A stored policy may have guessed that a number is a flag or a category. No proof does."""
    if not any(feature.inferred for feature in schema.features):
        return schema
    equalities = [
        Signal(column.name, f"{format_name(column.feature.name)} == {column.equals}")
        for column in schema.columns
        if column.feature.inferred and column.equals is not None
    ]
    numbers = schema.renamed(
        features=(
            replace(f, kind="number", categories=(), start=0, inferred=False) if f.inferred else f
            for f in schema.features
        )
    )
    return numbers.with_signals([*numbers.signals, *equalities])


def _for_some_action(condition: Condition, vocabulary: Vocabulary) -> Condition:
    """Whether it can hold must not depend on the policy, whose guards may see that it does not."""
    box = [EVERYTHING] * vocabulary.first_action
    for output in map(vocabulary.output_at, vocabulary.action_columns):
        box.append((0.0, 1.0) if output.choices else (output.low, output.high))

    def possible(question: Inequality) -> Condition:
        if not vocabulary.mentions_action(question):
            return question
        end = FLOAT64.extent(question.terms, box)[question.holds]
        return truth((end > question.threshold) == question.holds)

    return mapped(condition, possible)


def _refuted(search: PathSearch, breaks_claim: Witnesses) -> tuple[Counterexample | None, str]:
    """The best counterexample, and why the claim is undecided if there is none."""
    examples: list[Counterexample] = []
    why_undecided = ""
    try:
        for candidate in search.candidates(breaks_claim):
            if (example := breaks_claim.example(candidate)) is None:
                why_undecided = _TOO_THIN
                continue
            if is_plain(example) and not example.may_be_unreachable:
                return example, ""
            examples.append(example)
            if sum(one.may_be_unreachable for one in examples) >= _MOST_UNSURE:
                break
    except OutOfBudgetError:
        why_undecided = (
            f"The budget of {search.budget:,} ran out. Raise --budget, or narrow the condition."
        )
    best = min(examples, key=lambda one: (one.may_be_unreachable, not is_plain(one)), default=None)
    return best, why_undecided


def _reach_note(search: PathSearch) -> str:
    if math.isinf(search.reach):
        return ""
    limit = format_number(10.0 ** math.floor(math.log10(search.reach)))
    is_rounding = search.reach == search.solver.least_reach
    cause = "rounding may decide" if is_rounding else "a sum may overflow"
    return f"This holds for values up to ±{limit}; beyond, {cause}."
