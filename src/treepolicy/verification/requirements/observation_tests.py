"""A claim's questions about the observation, as splits that a guard can ask."""

import math
from collections.abc import Sequence
from dataclasses import replace

from treepolicy.errors import UnsupportedError
from treepolicy.language.conditions import Question, questions_of
from treepolicy.policy import Feature, Schema
from treepolicy.policy.arrays import Terms
from treepolicy.verification.proofs.claims import Claim, Vocabulary

Test = tuple[Terms, float]


def tests_of(claim: Claim, vocabulary: Vocabulary) -> dict[Question, Test]:
    """Each is on the columns of the vocabulary's schema."""
    places = {(c.source, c.equals): index for index, c in enumerate(vocabulary.schema.columns)}

    def place(index: int) -> int:
        column = vocabulary.raw.columns[index]
        if (column.source, column.equals) not in places:
            raise UnsupportedError(
                f"The claim '{claim.name}' reads '{column.feature.name}', which is excluded, "
                "so no guard can read it. Include the feature, or change the claim."
            )
        return places[column.source, column.equals]

    return {
        question: (tuple((place(c), weight) for c, weight in question.terms), question.threshold)
        for question in questions_of(claim.rule)
        if not vocabulary.mentions_action(question)
    }


def without_hiding_clamps(schema: Schema, claims: Sequence[Claim]) -> Schema:
    """Less any clamp that would hide from a guard what its claim reads."""

    def hides(feature: Feature, test: Test) -> bool:
        ((_, weight), *others), threshold = test
        low, high = feature.clamp or (-math.inf, math.inf)
        return bool(others) or (weight * low > threshold) == (weight * high > threshold)

    vocabulary = Vocabulary(schema)
    tests = (test for claim in claims for test in tests_of(claim, vocabulary).values())
    read = ((schema.columns[column], test) for test in tests for column, _ in test[0])
    hidden = {c.source for c, test in read if c.feature.clamp and hides(c.feature, test)}
    features = (replace(f, clamp=None) if i in hidden else f for i, f in enumerate(schema.features))
    return replace(schema, features=tuple(features)) if hidden else schema
