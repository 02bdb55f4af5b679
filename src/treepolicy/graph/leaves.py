"""The two kinds of leaf. All the leaves of a graph are of one kind."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from treepolicy.errors import PolicyError
from treepolicy.graph.arrays import Floats, Ints, Terms, frozen_floats, frozen_ints, terms_of
from treepolicy.graph.heads import Actions


class ClassLeaves:
    """`classes[leaf]` is an index into the actions; `distributions` is (leaves, classes).

    Its methods are described here, for both kinds of leaf.
    """

    n_terms = 0

    def __init__(self, classes: ArrayLike, distributions: ArrayLike | None = None) -> None:
        self.classes = frozen_ints(classes)
        self.distributions = None if distributions is None else frozen_floats(distributions)
        if self.distributions is not None and self.distributions.shape[:-1] != (len(self),):
            raise PolicyError("Every leaf needs a distribution, or none.")

    def __len__(self) -> int:
        return len(self.classes)

    @property
    def rule_arrays(self) -> tuple[Floats | Ints, ...]:
        return (self.classes,)

    @cached_property
    def equations(self) -> list[list[tuple[Terms, float]]]:
        """For each leaf the terms and the bias of each output. A class has no equation."""
        return [[] for _ in self.classes]

    def fits(self, actions: Actions) -> bool:
        n_classes = len(actions.names)
        return (
            not actions.is_regression
            and 0 <= self.classes.min() <= self.classes.max() < n_classes
            and (self.distributions is None or self.distributions.shape[1] == n_classes)
        )

    def action_name(self, leaf: int, actions: Actions) -> str | None:
        """None if the leaf's action depends on the observation."""
        return actions.names[self.output(leaf, ())]

    def magnitudes(self, n_columns: int) -> Floats:
        """How much weight each leaf puts on each column."""
        return np.zeros((len(self), n_columns))

    def substituted(self, factor: Floats, offset: Floats) -> "ClassLeaves":
        """With `factor * x + offset` wherever a leaf reads `x`."""
        return self

    def take(self, leaves: Sequence[int] | Ints) -> "ClassLeaves":
        distributions = None if self.distributions is None else self.distributions[leaves]
        return ClassLeaves(self.classes[leaves], distributions)

    def outputs(self, leaves: Ints, x: Floats) -> Ints:
        return self.classes[leaves]

    def output(self, leaf: int, x: Sequence[float]) -> int:
        return self.classes.item(leaf)


class LinearLeaves:
    """Affine maps: `weights` is (leaves, outputs, columns) and `biases` (leaves, outputs)."""

    distributions = None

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
        return actions.is_regression and self.biases.shape[1] == actions.size

    def action_name(self, leaf: int, actions: Actions) -> str | None:
        return None

    def magnitudes(self, n_columns: int) -> Floats:
        return np.asarray(np.abs(self.weights).sum(axis=1))

    def substituted(self, factor: Floats, offset: Floats) -> "LinearLeaves":
        return LinearLeaves(self.weights * factor, self.biases + self.weights @ offset)

    def take(self, leaves: Sequence[int] | Ints) -> "LinearLeaves":
        return LinearLeaves(self.weights[leaves], self.biases[leaves])

    def outputs(self, leaves: Ints, x: Floats) -> Floats:
        """Adds terms left to right and the bias last, as `output` does; `@` would not."""
        total = np.zeros((len(x), self.biases.shape[1]))
        for column in np.flatnonzero(self.weights.any(axis=(0, 1))):
            total += self.weights[leaves, :, column] * x[:, column, None]
        return total + self.biases[leaves]

    def output(self, leaf: int, x: Sequence[float]) -> list[float]:
        values = []
        for terms, bias in self.equations[leaf]:
            total = 0.0
            for column, weight in terms:
                total += weight * x[column]
            values.append(total + bias)
        return values


Leaves = ClassLeaves | LinearLeaves
