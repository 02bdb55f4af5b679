"""The visited states with the teacher's answers."""

from dataclasses import dataclass

import numpy as np

from treepolicy.distillation.settings import DistillationSettings
from treepolicy.graph import Actions, Floats, Ints
from treepolicy.learners.samples import Samples


@dataclass(frozen=True)
class Dataset:
    """Row `i` of `x` was visited in round `rounds[i]`, and the teacher gave `outputs[i]`."""

    x: Floats
    outputs: Floats
    rounds: Ints

    def __add__(self, other: "Dataset") -> "Dataset":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Dataset(*(np.concatenate(pair) for pair in pairs))

    def draw(self, count: int, memory: float, rng: np.random.Generator) -> "Dataset":
        """At most `count` rows. A row's chance is multiplied by `memory` for each round of age."""
        if len(self.x) <= count:
            return self
        keys = rng.gumbel(size=len(self.x)) - self.rounds * np.log(memory)
        rows = np.sort(np.argpartition(keys, -count)[-count:])
        return Dataset(self.x[rows], self.outputs[rows], self.rounds[rows])

    def samples(
        self, actions: Actions, teacher: Actions, settings: DistillationSettings
    ) -> Samples:
        """For a student with the head `actions`. A state counts as much as its action gap."""
        targets, gaps = actions.targets(self.outputs, teacher, settings.softness)
        weights = gaps**settings.gap_power
        weights = weights / weights.mean() if weights.any() else np.ones(len(gaps))
        return Samples(np.ascontiguousarray(self.x), targets, weights, actions.is_regression)
