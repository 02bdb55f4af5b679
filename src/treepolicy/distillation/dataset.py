"""The visited states with the teacher's answers."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from treepolicy.distillation.settings import DistillationSettings
from treepolicy.environments.masks import Masks
from treepolicy.learners.samples import Samples
from treepolicy.policy import Actions, Floats, Ints


@dataclass(frozen=True)
class Dataset:
    """Row `i` of `x` was visited in round `rounds[i]`, and the teacher gave `outputs[i]`.

    `allowed` holds each row's action mask, in the order of the classes.
    """

    x: Floats
    outputs: Floats
    rounds: Ints
    allowed: Masks | None = None

    @property
    def _arrays(self) -> list[Any]:
        return [array for array in vars(self).values() if array is not None]

    def __add__(self, other: "Dataset") -> "Dataset":
        pairs = zip(self._arrays, other._arrays, strict=True)
        return Dataset(*(np.concatenate(pair) for pair in pairs))

    def draw(self, count: int, memory: float, rng: np.random.Generator) -> "Dataset":
        """At most `count` rows. A row's chance is multiplied by `memory` for each round of age."""
        if len(self.x) <= count:
            return self
        keys = rng.gumbel(size=len(self.x)) - self.rounds * np.log(memory)
        rows = np.sort(np.argpartition(keys, -count)[-count:])
        return self.take(rows)

    def take(self, rows: Ints | Masks | slice) -> "Dataset":
        return Dataset(*(array[rows] for array in self._arrays))

    def samples(
        self, actions: Actions, teacher: Actions, settings: DistillationSettings
    ) -> Samples:
        """For a student with the head `actions`. A state counts as much as its action gap."""
        outputs, masks = self.outputs, self.allowed
        if masks is not None:
            # No student can take a forbidden action, so the gap is among those allowed.
            worst = outputs.min(axis=1, keepdims=True, where=masks, initial=np.inf)
            outputs = np.where(masks, outputs, np.nextafter(worst, -np.inf))
        targets, gaps = actions.targets(outputs, teacher, settings.softness)
        if masks is not None:
            targets = targets * masks / (targets * masks).sum(axis=1, keepdims=True)
        weights = gaps**settings.gap_power
        weights = weights / weights.mean() if weights.any() else np.ones(len(gaps))
        x = np.ascontiguousarray(self.x)
        return Samples(x, targets, weights, actions.is_regression, masks=masks)
