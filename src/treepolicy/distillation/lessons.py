"""From a teacher's outputs to weighted samples.

A state counts as much as the teacher's best action there beats its worst: the action gap of VIPER
(Bastani, Pu and Solar-Lezama, 2018).
"""

import numpy as np

from treepolicy.distillation.saturation import before_rule
from treepolicy.distillation.settings import DistillationSettings
from treepolicy.graph import ContinuousActions, Floats
from treepolicy.learners.samples import Samples


def choice_samples(x: Floats, scores: Floats, settings: DistillationSettings) -> Samples:
    regrets = scores.max(axis=1, keepdims=True) - scores
    gaps = regrets.max(axis=1)
    weights, temperature = _weights(gaps, settings), settings.softness * gaps.mean()
    if temperature == 0:
        return Samples.of_labels(x, scores.argmax(axis=1), scores.shape[1], weights)
    liking = np.exp(-regrets / temperature)
    return Samples.of_probabilities(x, liking / liking.sum(axis=1, keepdims=True), weights)


def control_samples(
    x: Floats, wanted: Floats, actions: ContinuousActions, settings: DistillationSettings
) -> Samples:
    """Under a Gaussian policy the gap in log probability is the squared distance to the farthest
    action allowed. Unbounded actions have no worst one, so every state then counts the same.
    """
    low, high = actions.bounds
    gaps = (np.maximum(wanted - low, high - wanted) ** 2).sum(axis=1)
    weights = _weights(gaps, settings) if np.isfinite(gaps).all() else None
    return Samples.of_values(x, before_rule(wanted, actions), weights)


def _weights(gaps: Floats, settings: DistillationSettings) -> Floats:
    weights = gaps**settings.gap_power
    return weights / weights.mean() if weights.any() else np.ones(len(gaps))
