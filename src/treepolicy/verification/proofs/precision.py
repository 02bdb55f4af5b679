"""Finds written numbers that a float32 misses, on the side where that changes the answer.

A sensor that reports 0.3 as a float32 reports 0.30000001, so `price <= 0.3` is false for it.
This is about rules in float64. In float32 the 0.3 is rounded too, and the two are equal.
"""

from collections.abc import Iterable, Iterator, Sequence

from treepolicy.language import format_number
from treepolicy.language.conditions import questions_of
from treepolicy.policy import Column, TreePolicy
from treepolicy.policy.arrays import Terms
from treepolicy.verification.proofs.arithmetic import FLOAT32
from treepolicy.verification.proofs.claims import Claim, Vocabulary

_WRITTEN_DIGITS = 7
_MOST_LISTED = 5


def may_be_float32(policy: TreePolicy) -> bool:
    """False if the bounds that an environment declared show that it gives wider numbers."""
    numbers = [f for f in policy.schema.features if f.kind == "number"]
    is_declared = policy.provenance.env is not None
    return not is_declared or all(FLOAT32.nearest(end) == end for f in numbers for end in f.bounds)


def float32_warning(policy: TreePolicy, claims: Sequence[Claim], *, inputs: bool = True) -> str:
    """Empty if no number is in such a gap. `inputs` says whether observations may be float32.

    A learner's thresholds were not written by anyone, and are left out.
    """
    vocabulary, heads = Vocabulary(policy.schema), policy.schema.actions.heads
    places: dict[tuple[str, float], dict[str, None]] = {}
    if inputs and policy.provenance.method is None:
        tests = (split[:2] for graph in policy.graphs for split in graph.splits)
        for gap in _gaps(tests, _numbers(policy.schema.columns[: policy.schema.n_feature_columns])):
            places.setdefault(gap, {})["the rules"] = None
    names = _numbers(vocabulary.raw.columns[: vocabulary.first_signal]) if inputs else {}
    for column, (index, place) in vocabulary.action_columns.items():
        if getattr(heads[index], "dtype", None) == "float32":
            names[column] = heads[index].names[place]
    for claim in claims:
        questions = questions_of(claim.when) + questions_of(claim.then)
        for gap in _gaps((question[:2] for question in questions), names):
            places.setdefault(gap, {})["the claims"] = None
    if not places:
        return ""
    lines = [
        f"\n    {name} at {format_number(value)} is {format_number(FLOAT32.nearest(value), 9)}, "
        f"and counts as {'above' if FLOAT32.nearest(value) > value else 'below'} it in "
        f"{' and '.join(where)}: write {format_number(value)}f."
        for (name, value), where in places.items()
    ]
    if (n_more := len(lines) - _MOST_LISTED) > 0:
        lines[_MOST_LISTED:] = [f"\n    And {n_more:,} more."]
    return (
        "A float32 cannot hold these numbers, so a value that is meant to equal one counts as "
        f"beyond it. If such a value can occur, write the number as a float32.{''.join(lines)}"
    )


def _numbers(columns: Sequence[Column]) -> dict[int, str]:
    return {index: c.name for index, c in enumerate(columns) if c.feature.kind == "number"}


def _gaps(
    tests: Iterable[tuple[Terms, float]], names: dict[int, str]
) -> Iterator[tuple[str, float]]:
    for terms, threshold in tests:
        if len(terms) == 1 and terms[0][0] in names:
            ((column, weight),) = terms
            value = float(f"{threshold / weight:.15g}")
            is_written = value == float(f"{value:.{_WRITTEN_DIGITS}g}")
            if is_written and weight * value <= threshold < weight * FLOAT32.nearest(value):
                yield names[column], value
