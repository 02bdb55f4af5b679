"""Decides a claim for every observation within the bounds."""

import contextlib
import math

from treepolicy.language import format_number
from treepolicy.policy import TreePolicy
from treepolicy.verification.proofs.arithmetic import arithmetic_of
from treepolicy.verification.proofs.claims import Claim, Vocabulary, with_claimed_signals
from treepolicy.verification.proofs.paths import MIN_PROOF_RANGE, OutOfBudgetError, PathSearch
from treepolicy.verification.proofs.signal_values import SignalValues
from treepolicy.verification.proofs.verdicts import Counterexample, Status, Verdict
from treepolicy.verification.proofs.witnesses import Witnesses, is_plain

DEFAULT_BUDGET = 10_000

# After this many counterexamples that may be unreachable, the search for a surer one ends.
_MOST_UNSURE = 12
_ON_A_BOUNDARY = "It lies within rounding error of a boundary; a little margin may mend the claim."
_TOO_THIN = "The claim fails or holds only within rounding error. Leave it a little margin."
_ASSUMED = "A proof lets a memory, a product or an atan2 take any value within its range."
_MASKED = "That is under every mask that allows some action which keeps the claim."


def prove(
    policy: TreePolicy, claim: Claim, *, budget: int = DEFAULT_BUDGET, numbers: str = "float64"
) -> Verdict:
    """`budget` is the most linear programs to solve. `numbers` names the policy's arithmetic."""
    arithmetic = arithmetic_of(numbers)
    if (schema := with_claimed_signals(policy.schema, [claim])) is not policy.schema:
        policy = policy.with_schema(schema)
    claim, policy = claim.on(schema).rounded(arithmetic), arithmetic.rounded(policy)
    vocabulary, signals = Vocabulary(policy.schema), SignalValues(policy.schema, arithmetic)
    search = PathSearch(policy, vocabulary, signals, budget=budget)
    violation = claim.rule.negated()

    def verdict(status: Status, *notes: str, example: Counterexample | None = None) -> Verdict:
        note = " ".join(filter(None, notes))
        return Verdict(claim.text, status, example, note, search.solver.n_programs)

    example, why_undecided = _refuted(search, Witnesses(policy, vocabulary, signals, violation))
    if example is not None:
        if example.may_be_unreachable:
            return verdict("counterexample", _ASSUMED, example=example)
        note = "" if is_plain(example) else _ON_A_BOUNDARY
        return verdict("counterexample", note, example=example)
    if why_undecided:
        return verdict("undecided", why_undecided)

    status: Status = "proved"
    with contextlib.suppress(OutOfBudgetError):  # The claim holds either way.
        meets_when = Witnesses(policy, vocabulary, signals, claim.when, any_action=True)
        if next(search.candidates(meets_when), None) is None:
            status = "vacuous"
    is_masked = schema.masked and status == "proved" and vocabulary.mentions_action(violation)
    if search.reach < MIN_PROOF_RANGE:
        return verdict("undecided", _reach_note(search), "Declare narrower bounds.")
    return verdict(status, _MASKED if is_masked else "", _reach_note(search))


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
