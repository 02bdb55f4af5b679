"""The visited states with the teacher's answers."""

from dataclasses import dataclass

import numpy as np

from treepolicy.graph import Floats, Ints


@dataclass(frozen=True)
class Experience:
    """Row `i` of `x` was visited in round `rounds[i]`, and the teacher gave `outputs[i]`."""

    x: Floats
    outputs: Floats
    rounds: Ints

    def __add__(self, other: "Experience") -> "Experience":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Experience(*(np.concatenate(pair) for pair in pairs))

    def draw(self, count: int, memory: float, rng: np.random.Generator) -> "Experience":
        """At most `count` rows. A row's chance is multiplied by `memory` for each round of age."""
        if len(self.x) <= count:
            return self
        keys = rng.gumbel(size=len(self.x)) - self.rounds * np.log(memory)
        rows = np.sort(np.argpartition(keys, -count)[-count:])
        return Experience(self.x[rows], self.outputs[rows], self.rounds[rows])
