"""The observations within the bounds as a region, and what a claim asks of its columns.

Rules read a clamped value and a claim reads the value itself. So such a feature has a column for
each. A question about one number says exactly what it means for both. Otherwise the two are
*loose*: unrelated at first, which is often enough for a proof, and tied one feature at a time, in a
case for each segment of its clamp.

A *moving bound* on an action moves with the observation, as in `valve - previous(valve) <= 10`.
A leaf's sum, its cast and the claim's own sum are each rounded. So such a bound is shown on the sum
of the two, with a slack that covers every rounding, and a guard leaves a margin for that slack.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from treepolicy.language.conditions import Condition, Inequality, Joined, mapped, scaled, truth
from treepolicy.policy import Column, Floats, Graph
from treepolicy.policy.arithmetic import (
    EVERYTHING,
    MIN_PROOF_RANGE,
    Arithmetic,
    Interval,
    last_failing,
)
from treepolicy.policy.arrays import Terms
from treepolicy.policy.leaves import full_order
from treepolicy.verification.proofs.claims import Vocabulary
from treepolicy.verification.proofs.regions import Region, value_range
from treepolicy.verification.proofs.signals import Signals

# A moving bound on an action that passes through a curve is judged in slices, between these cuts.
_CURVE_CUTS = 65

Equations = Sequence[tuple[Terms, float]]


class Segment(NamedTuple):
    """What the rules see of one column, and the value itself where that differs."""

    seen: Interval
    actual: Interval | None = None


class Case:
    """Each of the `clamped` columns is loose, unless it is `tied` to a segment.

    `places[c]` is the column of `region` that holds the claim's column `c`. Each condition that it
    gives is on those, for values up to `reach`. It is exact, except that for a moving bound it
    holds a little more widely than it need.
    """

    def __init__(
        self,
        vocabulary: Vocabulary,
        signals: Signals,
        clamped: Sequence[int],
        tied: Mapping[int, Segment],
    ) -> None:
        self._vocabulary, self._signals, self._arithmetic = vocabulary, signals, signals.arithmetic
        self.reach, self._loose = math.inf, set(clamped) - tied.keys()
        self.places, columns = list(range(vocabulary.first_action)), list(signals.columns)
        box = [value_range(column.feature) for column in columns]
        for index in clamped:
            box[index], actual = tied.get(index, (_seen(columns[index]), box[index]))
            if actual:
                self.places[index] = len(box)
                box.append(actual)
                columns.append(columns[index])
        # What its clamp leaves of a flag or a whole number may be neither.
        plain = {index for index in clamped if self.places[index] != index}
        self.region = Region.of(columns, box, plain, self._arithmetic)

    def candidate(self, region: Region) -> Floats:
        """The inputs, and then the signals' unknowns, at the point of a part of the region."""
        inputs = np.zeros(len(self._signals.schema.features))
        for index, column in enumerate(self._signals.columns[: self._vocabulary.first_signal]):
            value = region.point[place := self.places[index]]
            if index in self._loose and column.feature.kind == "number":
                value = np.clip(region.point[index], *region.box[place])
            if column.equals is None:
                inputs[column.source] = value
            elif value > 0.5:
                inputs[column.source] = column.equals
        return np.append(inputs, [region.point[c] for c in self._signals.unknowns.values()])

    def asking(self, question: Inequality) -> Condition:
        """A claim's question about the observation, on the region's columns."""
        own = question._replace(terms=tuple((self.places[c], w) for c, w in question.terms))
        if len(question.terms) != 1 or question.terms[0][0] not in self._loose:
            return own
        ((column, weight),) = question.terms
        floor, ceiling = self._signals.columns[column].feature.clamp or EVERYTHING
        ends = (self._arithmetic.nearest(weight * end) for end in (floor, ceiling))
        if any((end > question.threshold) == question.holds for end in ends):
            return Joined("and", (own, question))
        # It is met only beyond one end of the clamp, and then the rules see that end.
        sign, end = (-1.0, ceiling) if (weight > 0) == question.holds else (1.0, floor)
        return Joined("and", (own, Inequality(((column, sign),), sign * end, holds=False)))

    def at_leaf(self, graph: Graph, condition: Condition, leaf: int) -> Condition:
        """Where the leaf's action meets it, or under a mask one preferred to one that fails."""
        schema = self._vocabulary.schema
        if not schema.masked:
            answers = graph.answers(leaf, schema.actions)
            return self._given(condition, [(answer.terms, answer.bias) for answer in answers])
        classes = full_order(graph.leaves.preferences[leaf], len(schema.actions.names))
        order = [[((), k)] for k in classes]
        inversions = (
            Joined("and", (self._given(condition, one), self._given(condition.negated(), after)))
            for one, after in itertools.pairwise(order)
        )
        return Joined("or", (self._given(condition, order[0]), *inversions))

    def _given(self, condition: Condition, equations: Equations) -> Condition:
        vocabulary = self._vocabulary

        def translated(question: Inequality) -> Condition:
            if not vocabulary.mentions_action(question):
                return self.asking(question)
            if vocabulary.is_about_choices(question):
                return self._of_choices(question, equations)
            terms, bias = equations[vocabulary.output_at(question.terms[-1][0]).index]
            translate = self._of_moving_bound if len(question.terms) > 1 else self._of_number
            return translate(question, terms, bias)

        return mapped(condition, translated)

    def _of_choices(self, question: Inequality, equations: Equations) -> Condition:
        asked = ((c, self._vocabulary.action_columns[c]) for c, _ in question.terms)
        taken = {c: float(equations[own.output.index][1] == own.place) for c, own in asked}
        is_above = self._arithmetic.total(question.terms, taken) > question.threshold
        return truth(is_above == question.holds)

    def _of_number(self, question: Inequality, terms: Terms, bias: float) -> Condition:
        ((column, weight),) = question.terms
        last = self._arithmetic.last_sum_before(question, self._vocabulary.output_at(column), bias)
        return Inequality(terms, last, question.holds == (weight > 0))

    def _of_moving_bound(self, question: Inequality, terms: Terms, bias: float) -> Condition:
        arithmetic, box = self._arithmetic, self.region.box
        excess = Excess(question, self._vocabulary, self.places.__getitem__)
        output, sign = excess.output, math.copysign(1, excess.weight)
        if not terms:
            return self._with_action(question, arithmetic.action(output, bias))
        # From the end of the action's range that is least in excess, to the other.
        best, worst = (arithmetic.action(output, side * math.inf) for side in (-sign, sign))
        if output.curve:
            cuts = [arithmetic.nearest(float(cut)) for cut in np.linspace(best, worst, _CURVE_CUTS)]

            def in_slice(start: float, end: float) -> Condition:
                from_start = Inequality(((question.terms[-1][0], -sign),), -sign * start, False)
                parts = self._with_action(question, end), self._of_number(from_start, terms, bias)
                return Joined("and", parts)

            return Joined("or", tuple(map(in_slice, cuts, cuts[1:])))
        if any(max(map(abs, box[c])) > MIN_PROOF_RANGE for c, _ in terms + excess.terms):
            self.reach = arithmetic.reach
        threshold = excess.sure_threshold(terms, bias, box, arithmetic) - excess.weight * bias
        unclipped = Inequality(excess.terms_with(terms), threshold)
        within = Joined("and", (unclipped, self._with_action(question, worst)))
        return Joined("or", (self._with_action(question, best), within))

    def _with_action(self, question: Inequality, action: float) -> Condition:
        """The action is the last term of the claim's sum, so this is exact."""
        (*observed, (_, weight)), near = question.terms, self._arithmetic.nearest
        if math.isinf(action):
            return truth((weight * action > 0) == question.holds)
        last = near(weight * action)
        threshold = last_failing(lambda total: near(near(total) + last) > question.threshold)
        return self.asking(Inequality(tuple(observed), threshold, question.holds))


class Excess:
    """`terms + weight * action` is above `threshold`, or if it is not strict, at least that."""

    def __init__(
        self, question: Inequality, vocabulary: Vocabulary, place: Callable[[int], int]
    ) -> None:
        """`place` gives the column to read for each of the claim's, but for the action's."""
        sign = 1.0 if question.holds else -1.0
        *observed, (action, self.weight) = scaled(question.terms, sign)
        self.terms = tuple(sorted((place(column), weight) for column, weight in observed))
        self.threshold, self.is_strict = sign * question.threshold, question.holds
        self.output, columns = vocabulary.output_at(action), vocabulary.raw.columns
        # Whether both parts are whole numbers.
        are_whole = (w % 1 == 0 and columns[c].feature.kind != "number" for c, w in observed)
        self.is_whole = self.output.is_whole and self.weight % 1 == 0 and all(are_whole)
        # Whether `terms` read nothing but an earlier value of this action.
        self.is_previous = [vocabulary.is_previous(c, self.output) for c, _ in observed] == [True]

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
        cast = 0.5
        if not output.is_whole:
            held = math.inf if output.rule == "identity" else max(abs(output.low), abs(output.high))
            info = np.finfo(output.head.dtype)
            cast = float(info.eps) * min(leaf_size, held) + float(info.smallest_subnormal)
        if self.is_whole:
            threshold = math.floor(threshold) + 1 if self.is_strict else math.ceil(threshold)
        total = size(self.terms) + abs(self.weight) * leaf_size + abs(threshold)
        rounding = (len(self.terms) + len(leaf_terms) + 4) * (
            arithmetic.epsilon * total + arithmetic.underflow * (1 + abs(self.weight))
        )
        return threshold - rounding - abs(self.weight) * cast


def is_clamped(column: Column) -> bool:
    """Whether the rules may see another value than a claim does."""
    return _seen(column) != value_range(column.feature)


def segments(column: Column, arithmetic: Arithmetic) -> list[Segment]:
    if column.is_binary:
        ends = zip((0.0, 1.0), _seen(column), strict=True)
        return [Segment((end, end), (flag, flag)) for flag, end in ends]
    low, high = value_range(column.feature)
    floor, ceiling = first, last = column.feature.clamp or EVERYTHING
    under, over = arithmetic.below(floor), arithmetic.above(ceiling)
    if column.feature.kind == "integer":
        first, last = float(math.ceil(floor)), float(math.floor(ceiling))
        under, over = float(math.floor(under)), float(math.ceil(over))
    inside = Segment((max(low, first), min(high, last)))
    below = Segment((floor, floor), (low, min(high, under)))
    above = Segment((ceiling, ceiling), (max(low, over), high))
    exists = (inside.seen[0] <= inside.seen[1], low < floor, ceiling < high)
    return list(itertools.compress((inside, below, above), exists))


def _seen(column: Column) -> Interval:
    low, high = value_range(column.feature)
    floor, ceiling = column.feature.clamp or EVERYTHING
    return min(max(low, floor), ceiling), min(max(high, floor), ceiling)
