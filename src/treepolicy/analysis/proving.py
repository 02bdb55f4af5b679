"""Decides a claim for every observation within the bounds."""

import contextlib
import math
from functools import partial

import numpy as np

from treepolicy.analysis.arithmetic import FLOAT32, Arithmetic, arithmetic_of
from treepolicy.analysis.claims import Claim, Vocabulary, holds
from treepolicy.analysis.paths import MIN_PROOF_RANGE, OutOfBudgetError, PathSearch
from treepolicy.analysis.regions import value_range
from treepolicy.analysis.verdicts import Counterexample, Status, Verdict
from treepolicy.errors import InputError
from treepolicy.graph import Floats, TreePolicy
from treepolicy.graph.rules import format_number
from treepolicy.graph.rules.conditions import Condition, Joined

DEFAULT_BUDGET = 10_000

_PLAIN_DIGITS = 12
_ON_A_BOUNDARY = "It lies within rounding error of a boundary; a little margin may mend the claim."
_TOO_THIN = "The claim fails or holds only within rounding error. Leave it a little margin."


def prove(
    policy: TreePolicy, claim: Claim, *, budget: int = DEFAULT_BUDGET, numbers: str = "float64"
) -> Verdict:
    """`budget` is the most linear programs to solve. `numbers` names the policy's arithmetic."""
    arithmetic = arithmetic_of(numbers)
    claim, policy = claim.rounded(arithmetic), arithmetic.rounded(policy)
    vocabulary = Vocabulary(policy.schema)
    search = PathSearch(policy, vocabulary, arithmetic, budget=budget)
    violation = Joined("and", (claim.when, claim.then.negated()))
    breaks_claim, meets_when = (
        _ConditionCheck(policy, vocabulary, c, arithmetic) for c in (violation, claim.when)
    )

    def verdict(status: Status, note: str = "", inputs: Floats | None = None) -> Verdict:
        example = None if inputs is None else Counterexample.of(policy, inputs, arithmetic)
        return Verdict(claim.text, status, example, note, search.solver.n_programs)

    why_undecided, marginal = "", None
    try:
        for candidate in search.candidates(violation, breaks_claim):
            inputs = breaks_claim.rounded(candidate)
            if inputs is None:
                why_undecided = _TOO_THIN
            elif _is_plain(inputs):
                return verdict("counterexample", inputs=inputs)
            else:
                marginal = inputs
    except OutOfBudgetError:
        why_undecided = (
            f"The budget of {budget:,} ran out. Raise --budget, or narrow the condition."
        )
    if marginal is not None:
        return verdict("counterexample", _ON_A_BOUNDARY, marginal)
    if why_undecided:
        return verdict("undecided", why_undecided)

    status: Status = "proved"
    with contextlib.suppress(OutOfBudgetError):  # The claim holds either way.
        if next(search.candidates(claim.when, meets_when), None) is None:
            status = "vacuous"
    if math.isinf(reach := min(search.solver.least_reach, search.overflow_reach)):
        return verdict(status)
    limit = format_number(10.0 ** math.floor(math.log10(reach)))
    cause = "a sum may overflow" if reach == search.overflow_reach else "rounding may decide"
    note = f"This holds for values up to ±{limit}; beyond, {cause}."
    if reach < MIN_PROOF_RANGE:
        return verdict("undecided", f"{note} Declare narrower bounds.")
    return verdict(status, note)


class _ConditionCheck:
    """Whether an observation meets a condition, by running it through `act`."""

    def __init__(
        self,
        policy: TreePolicy,
        vocabulary: Vocabulary,
        condition: Condition,
        arithmetic: Arithmetic,
    ) -> None:
        self._policy, self._raw, self._condition = policy, vocabulary.raw, condition
        self._arithmetic = arithmetic

    def __call__(self, inputs: Floats) -> bool:
        inputs = _as_single(inputs) if self._arithmetic is FLOAT32 else inputs
        try:
            with np.errstate(over="ignore"):
                action = self._arithmetic.act(self._policy, inputs)
        except InputError:  # An input or the action is not finite.
            return False
        values = self._raw.encode(inputs) + self._raw.actions.encode([action])[0].tolist()
        return holds(self._condition, values, self._arithmetic)

    def rounded(self, inputs: Floats) -> Floats | None:
        """Inputs near these, with as few digits as still pass; None if none pass."""
        features = self._policy.schema.features
        low, high = np.array([value_range(feature) for feature in features]).T
        nearby = np.clip([_round(value, _PLAIN_DIGITS) for value in inputs], low, high)
        best = next(filter(self, (inputs, nearby)), None)
        if best is None:
            return None
        # Environments give float32, so an example that passes as float32 should go on doing so.
        passes = partial(self._passes, as_single=self._passes(best, as_single=True))
        numbers = [index for index, feature in enumerate(features) if feature.is_numeric]
        for index in numbers * 2:
            for digits in range(_PLAIN_DIGITS + 1):
                trial = best.copy()
                trial[index] = np.clip(_round(best[index], digits), low[index], high[index])
                if trial[index] == best[index] or passes(trial):
                    best = trial
                    break
        return best

    def _passes(self, inputs: Floats, *, as_single: bool) -> bool:
        return self(inputs) and (not as_single or self(_as_single(inputs)))


def _as_single(inputs: Floats) -> Floats:
    with np.errstate(over="ignore"):
        return inputs.astype(np.float32).astype(np.float64)


def _round(value: float, digits: int) -> float:
    return float(f"{value:.{digits}g}") if digits else 0.0


def _is_plain(inputs: Floats) -> bool:
    """Whether each value is a short decimal or a float32, as a declared bound is."""
    return all(
        value == single or (abs(value) > 1e-300 and value == _round(value, _PLAIN_DIGITS))
        for value, single in zip(inputs, _as_single(inputs), strict=True)
    )
