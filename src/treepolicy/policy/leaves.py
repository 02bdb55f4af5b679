"""The two kinds of leaf. All the leaves of a graph are of one kind."""

import itertools
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from treepolicy.errors import PolicyError
from treepolicy.policy.arrays import Floats, Ints, Terms, frozen_floats, frozen_ints, terms_of
from treepolicy.policy.heads import Actions, Output


class Answer(NamedTuple):
    """What a leaf says of one output: names in order of preference, or else an equation."""

    output: Output
    choices: tuple[str, ...]
    terms: Terms
    bias: float


class ClassLeaves:
    """`classes[leaf]` is an index into the actions; `distributions` is (leaves, classes).

    Under a mask, `alternatives[leaf]` come next in that order, padded with -1, and then the other
    classes from the lowest. Its methods are described here, for both kinds of leaf.
    """

    n_terms = 0

    def __init__(
        self,
        classes: ArrayLike,
        distributions: ArrayLike | None = None,
        alternatives: ArrayLike | None = None,
    ) -> None:
        self.classes = frozen_ints(classes)
        self.distributions = None if distributions is None else frozen_floats(distributions)
        if self.distributions is not None and self.distributions.shape[:-1] != (len(self),):
            raise PolicyError("Every leaf needs a distribution, or none.")
        listed = np.empty((len(self), 0)) if alternatives is None else np.asarray(alternatives)
        self.alternatives = frozen_ints(
            listed[:, (listed >= 0).any(axis=0)] if listed.size else listed
        )

    @classmethod
    def ranked(
        cls, orders: Iterable[Iterable[int]], distributions: ArrayLike | None = None
    ) -> "ClassLeaves":
        """From each leaf's classes, the most preferred first."""
        lists = [list(order) for order in orders]
        if any(not 0 < len(order) == len(set(order)) for order in lists):
            raise PolicyError("A leaf lists one action or more, and each of them once.")
        length = max(map(len, lists))
        padded = np.array([order + [-1] * (length - len(order)) for order in lists])
        return cls(padded[:, 0], distributions, padded[:, 1:])

    @cached_property
    def preferences(self) -> list[tuple[int, ...]]:
        """For each leaf, the classes that it lists."""
        pairs = zip(self.classes.tolist(), self.alternatives.tolist(), strict=True)
        return [(first, *(other for other in others if other >= 0)) for first, others in pairs]

    def __len__(self) -> int:
        return len(self.classes)

    @property
    def rule_arrays(self) -> tuple[Floats | Ints, ...]:
        return (self.classes, self.alternatives) if self.alternatives.size else (self.classes,)

    @cached_property
    def equations(self) -> list[list[tuple[Terms, float]]]:
        """For each leaf the terms and the bias of each output. A class has no equation."""
        return [[] for _ in self.classes]

    def fits(self, actions: Actions) -> bool:
        n_classes, listed = len(actions.names), set(itertools.chain(*self.preferences))
        is_as_wide = self.distributions is None or self.distributions.shape[1] == n_classes
        return (
            not actions.is_regression and is_as_wide and 0 <= min(listed) <= max(listed) < n_classes
        )

    @cached_property
    def biases(self) -> Floats:
        """A class is an equation without terms, whose bias is the class."""
        return frozen_floats(self.classes[:, None])

    def dense_weights(self, n_columns: int) -> Floats:
        return np.zeros((len(self), 1, n_columns))

    def with_coefficients(self, weights: ArrayLike, biases: ArrayLike) -> "ClassLeaves":
        """As many leaves. One whose class changes tries its old class in place of the new."""
        classes = np.asarray(biases, np.int64).reshape(-1, 1)
        if np.array_equal(classes[:, 0], self.classes):
            return self
        others = np.where(self.alternatives == classes, self.classes[:, None], self.alternatives)
        return ClassLeaves(classes[:, 0], None, others)

    def take(self, leaves: Sequence[int] | Ints) -> "ClassLeaves":
        distributions = None if self.distributions is None else self.distributions[leaves]
        return ClassLeaves(self.classes[leaves], distributions, self.alternatives[leaves])

    def joined(self, other: Any) -> "ClassLeaves":
        """With more leaves of its own kind after its own."""
        return ClassLeaves.ranked([*self.preferences, *other.preferences])

    def outputs(self, leaves: Ints, x: Floats) -> Ints:
        return self.classes[leaves]

    def output(self, leaf: int, x: Sequence[float]) -> int:
        return self.classes.item(leaf)


class LinearLeaves:
    """Affine maps: `weights` is (leaves, outputs, columns) and `biases` (leaves, outputs).

    Among several heads, a choice is an output without weights, whose bias is its class.
    """

    distributions = None
    alternatives = frozen_ints(np.empty((0, 0)))

    def __init__(self, weights: ArrayLike, biases: ArrayLike) -> None:
        self.weights = frozen_floats(weights)
        self.biases = frozen_floats(biases)
        if self.weights.ndim != 3 or self.weights.shape[:2] != self.biases.shape:
            raise PolicyError("Every leaf needs one row of weights and one bias for each output.")

    def __len__(self) -> int:
        return len(self.biases)

    @property
    def n_terms(self) -> int:
        return int(np.count_nonzero(self.weights))

    @property
    def rule_arrays(self) -> tuple[Floats | Ints, ...]:
        return self.weights, self.biases

    @cached_property
    def equations(self) -> list[list[tuple[Terms, float]]]:
        return [
            [(terms_of(row), bias) for row, bias in zip(rows, biases, strict=True)]
            for rows, biases in zip(self.weights, self.biases.tolist(), strict=True)
        ]

    def fits(self, actions: Actions) -> bool:
        if not actions.is_regression or self.biases.shape[1] != actions.size:
            return False
        return all(
            not self.weights[:, at].any()
            and set(self.biases[:, at].flat) <= set(range(len(head.names)))
            for head, at in zip(actions.heads, actions.slices, strict=True)
            if head.choices
        )

    @property
    def preferences(self) -> list[tuple[int, ...]]:
        return [()] * len(self)

    def dense_weights(self, n_columns: int) -> Floats:
        return self.weights

    def with_coefficients(self, weights: ArrayLike, biases: ArrayLike) -> "LinearLeaves":
        return LinearLeaves(weights, biases)

    def take(self, leaves: Sequence[int] | Ints) -> "LinearLeaves":
        return LinearLeaves(self.weights[leaves], self.biases[leaves])

    def joined(self, other: Any) -> "LinearLeaves":
        return LinearLeaves(*map(np.vstack, zip(self.rule_arrays, other.rule_arrays, strict=True)))

    def outputs(self, leaves: Ints, x: Floats) -> Floats:
        """Adds terms left to right and the bias last, as `output` does; `@` would not."""
        total = np.zeros((len(x), self.biases.shape[1]))
        for column, weights in self._by_column:
            total += weights.take(leaves, axis=0) * x[:, column, None]
        return total + self.biases[leaves]

    @cached_property
    def _by_column(self) -> list[tuple[int, Floats]]:
        columns = np.flatnonzero(self.weights.any(axis=(0, 1))).tolist()
        return [(column, self.weights[:, :, column].copy()) for column in columns]

    def output(self, leaf: int, x: Sequence[float]) -> list[float]:
        values = []
        for terms, bias in self.equations[leaf]:
            total = 0.0
            for column, weight in terms:
                total += weight * x[column]
            values.append(total + bias)
        return values


Leaves = ClassLeaves | LinearLeaves


def leaves_for(actions: Actions, weights: ArrayLike, biases: ArrayLike) -> Leaves:
    """The kind of leaves that these actions have, from an equation for each output of each."""
    return LinearLeaves(weights, biases) if actions.is_regression else ClassLeaves(np.ravel(biases))


def full_order(listed: Sequence[int], n_classes: int) -> list[int]:
    return list(dict.fromkeys([*listed, *range(n_classes)]))


def first_allowed(orders: Ints, allowed: Any) -> Ints:
    """For each row of `orders`, its first class that the same row of `allowed` permits."""
    rows = np.arange(len(orders))
    return np.asarray(orders[rows, allowed[rows[:, None], orders].argmax(axis=1)])
