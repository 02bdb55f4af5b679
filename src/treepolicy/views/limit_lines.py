"""The thresholds that a plot of an episode draws as lines: limits, claims and commented rules."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from treepolicy.language.conditions import questions_of
from treepolicy.policy import Schema, TreePolicy
from treepolicy.policy.arrays import Terms
from treepolicy.verification.proofs.claims import Claim, Vocabulary
from treepolicy.verification.requirements.limits import Limit
from treepolicy.verification.requirements.reading import read_requirements


class LimitLine(NamedTuple):
    """A line at `value`, in the panel of the feature, or of the measure KEY:HOW, called `name`."""

    name: str
    value: float
    label: str


def limit_lines(policy: TreePolicy) -> list[LimitLine]:
    """For the requirements that the policy records, and for its splits that have a note."""
    required = read_requirements(policy.schema, recorded=policy.provenance.requirements)
    noted = (
        line
        for part in policy.subpolicies
        for split, (terms, threshold, _, _) in enumerate(part.graph.splits)
        if part.notes.get(split)
        for line in _threshold(policy.schema, terms, threshold, part.notes[split])
    )
    claimed = (line for claim in required.claims for line in _of_claim(policy.schema, claim))
    return [*noted, *claimed, *(line for limit in required.limits for line in _of_limit(limit))]


def _of_claim(schema: Schema, claim: Claim) -> Iterator[LimitLine]:
    vocabulary = Vocabulary(schema)
    for question in questions_of(claim.when):
        if not vocabulary.mentions_action(question):
            yield from _threshold(vocabulary.raw, question.terms, question.threshold, claim.name)


def _of_limit(limit: Limit) -> Iterator[LimitLine]:
    over = {"every": "", "mean": " on average", "share": f" in {limit.share:.0%} of episodes"}
    for end in filter(math.isfinite, {limit.low, limit.high}):
        yield LimitLine(limit.measure, end, f"the limit{over[limit.over]}")


def _threshold(schema: Schema, terms: Terms, threshold: float, label: str) -> Iterator[LimitLine]:
    """Only a question about one quantity has a line."""
    if len(terms) == 1 and not (column := schema.columns[terms[0][0]]).is_binary:
        yield LimitLine(column.name, threshold / terms[0][1], label)
