"""Bounds on an action that move with the observation, as in `valve - previous(valve) <= 10`.

A leaf's sum, its cast and the claim's own sum are each rounded. So such a bound is shown on the sum
of the two, with a slack that covers every rounding, and a guard leaves a margin for that slack.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from treepolicy.language.conditions import Inequality
from treepolicy.policy import Output
from treepolicy.policy.arrays import Terms
from treepolicy.verification.proofs.arithmetic import FLOAT32, Arithmetic, Interval, type_of
from treepolicy.verification.proofs.claims import Vocabulary


class Excess(NamedTuple):
    """`terms + weight * action` is above `threshold`, or if it is not strict, at least that.

    `is_whole` says that both parts are whole numbers, and `is_previous` that `terms` read nothing
    but an earlier value of this action.
    """

    output: Output
    terms: Terms
    weight: float
    threshold: float
    is_strict: bool
    is_whole: bool
    is_previous: bool

    @classmethod
    def of(
        cls, question: Inequality, vocabulary: Vocabulary, places: Sequence[int] | Mapping[int, int]
    ) -> "Excess":
        """`places` has the column to read for each of the claim's, but for the action's."""
        sign = 1.0 if question.holds else -1.0
        *observed, (column, weight) = ((c, sign * w) for c, w in question.terms)
        output, columns = vocabulary.output_at(column), vocabulary.raw.columns
        is_whole = output.is_whole and weight % 1 == 0
        return cls(
            output,
            tuple(sorted((places[c], w) for c, w in observed)),
            weight,
            sign * question.threshold,
            question.holds,
            is_whole
            and all(w % 1 == 0 and columns[c].feature.kind != "number" for c, w in observed),
            [vocabulary.is_previous(c, output) for c, _ in observed] == [True],
        )

    def terms_with(self, leaf_terms: Terms) -> Terms:
        """With a leaf's sum in place of the action."""
        weights = defaultdict(float, self.terms)
        for column, weight in leaf_terms:
            weights[column] += self.weight * weight
        return tuple(sorted((column, weight) for column, weight in weights.items() if weight))

    def sure_threshold(
        self, leaf_terms: Terms, bias: float, box: Sequence[Interval], arithmetic: Arithmetic
    ) -> float:
        """Where the leaf's action is not clipped and is in excess, its sum is above this.

        That holds for values up to `arithmetic.reach`, where the box is wider.
        """
        if self.is_previous and self.is_strict and not (bias or self.terms_with(leaf_terms)):
            return self.threshold  # The action is repeated, and nothing is rounded.

        def size(terms: Terms) -> float:
            return sum(abs(w) * arithmetic.size_of(box[column]) for column, w in terms)

        output, threshold = self.output, self.threshold
        leaf_size = size(leaf_terms) + abs(bias)
        cast = FLOAT32.epsilon * min(leaf_size, max(abs(output.low), abs(output.high)))
        cast *= {"float16": 2**13, "float32": 1}.get(type_of(output), 0)
        if self.is_whole:
            threshold = math.floor(threshold) + 1 if self.is_strict else math.ceil(threshold)
        total = size(self.terms) + abs(self.weight) * leaf_size + abs(threshold)
        rounding = (len(self.terms) + len(leaf_terms) + 4) * (
            arithmetic.epsilon * total + arithmetic.underflow * (1 + abs(self.weight))
        )
        return threshold - rounding - abs(self.weight) * (0.5 if output.is_whole else cast)
