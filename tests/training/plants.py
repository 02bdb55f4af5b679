"""Tiny tasks that need memory, several actuators or a mask. Each can earn 8 in an episode."""

import numpy as np
from gymnasium import spaces

from tests.tasks import Quiz


class Rising(Quiz):
    """The right action says whether the level has risen since the last step."""

    observation_space = spaces.Box(-1, 1, (1,), np.float64)
    action_space = spaces.Discrete(2, start=3)
    metadata = {"feature_names": ["level"], "action_names": ["fell", "rose"]}

    def mark(self, question, action):
        before, self.before = self.before if self.time else question[0], question[0]
        return action == 3 + (question[0] > before)


RISING = {"signals": {"slope": "change(level)", "last": "previous(action)"}}

ACTUATORS = {
    "multi_discrete": spaces.MultiDiscrete([2, 3]),
    "offset": spaces.MultiDiscrete([2, 3], start=[-1, 5]),
    "multi_binary": spaces.MultiBinary(2),
    "tuple": spaces.Tuple([spaces.Discrete(2, start=1), spaces.MultiBinary(1)]),
    "mixed": spaces.Dict(enable=spaces.Discrete(2), setpoint=spaces.Box(40, 60, (1,))),
    "numbers": spaces.Dict(flow=spaces.Box(-1, 1, (1,)), valve=spaces.Box(0, 2, (1,))),
}


class Actuators(Quiz):
    """Actuator `k` should follow feature `k`: a choice its sign, and a number its value."""

    observation_space = spaces.Box(-1, 1, (2,), np.float32)
    metadata = {"feature_names": ["a", "b"]}

    def __init__(self, kind="mixed"):
        self.action_space = ACTUATORS[kind]

    def mark(self, question, action):
        return 1 - np.minimum(_errors(self.action_space, action, self.best(question)), 1).mean()

    def best(self, question):
        return _best(self.action_space, iter(question))


def _best(space, features):
    if isinstance(space, spaces.Dict):
        return {key: _best(member, features) for key, member in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_best(member, features) for member in space)
    if isinstance(space, spaces.Box):
        return np.float32(space.low + (space.high - space.low) * (0.5 + 0.4 * next(features)))
    if isinstance(space, spaces.Discrete):
        return int(space.start) + int(next(features) > 0)
    signs = np.array([next(features) > 0 for _ in range(space.shape[0])])
    return (getattr(space, "start", 0) + signs).astype(space.dtype)


def _errors(space, ours, best):
    if isinstance(space, spaces.Dict | spaces.Tuple):
        keys = space if isinstance(space, spaces.Dict) else range(len(space))
        return np.hstack([_errors(space[key], ours[key], best[key]) for key in keys])
    if isinstance(space, spaces.Box):
        return 4 * np.abs(ours - best) / (space.high - space.low)
    return np.ravel(ours != best).astype(float)


class Cards(Quiz):
    """Play the highest card in hand if the feature is positive, and else the lowest."""

    observation_space = spaces.Box(-1, 1, (1,), np.float32)
    metadata = {"feature_names": ["trend"], "action_names": ["two", "five", "nine", "ace"]}

    def __init__(self, start=0):
        self.action_space = spaces.Discrete(4, start=start)

    def ask(self):
        self.hand = self.np_random.permutation([True, True, False, self.np_random.random() < 0.5])
        return super().ask()

    def action_masks(self):
        return self.hand

    def mark(self, question, action):
        card, held = action - self.action_space.start, np.flatnonzero(self.hand)
        assert card in held, "A masked action was taken."
        return card == held[-1 if question[0] > 0 else 0]
