"""The visited states with the teacher's answers, and the weighted samples made of them."""

from dataclasses import dataclass

import numpy as np

from treepolicy.distillation.settings import DistillationSettings
from treepolicy.graph import Floats, Ints
from treepolicy.learners.samples import Samples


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


def choice_samples(experience: Experience, settings: DistillationSettings) -> Samples:
    """VIPER's weights (Bastani, Pu and Solar-Lezama, 2018): a state counts as much as the teacher's
    best action there beats its worst.
    """
    scores = experience.outputs
    regrets = scores.max(axis=1, keepdims=True) - scores
    gaps = regrets.max(axis=1)
    if not gaps.any():
        return Samples.of_labels(experience.x, scores.argmax(axis=1), scores.shape[1])
    weights = gaps**settings.gap_power
    weights /= weights.mean()
    if settings.softness == 0:
        return Samples.of_labels(experience.x, scores.argmax(axis=1), scores.shape[1], weights)
    liking = np.exp(-regrets / (settings.softness * gaps.mean()))
    return Samples.of_probabilities(experience.x, liking / liking.sum(1, keepdims=True), weights)
