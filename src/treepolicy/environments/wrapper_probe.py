"""Shows what a wrapper does, by putting a copy of it around made-up observations and rewards.

In real states a leg may never touch the ground; in made-up ones every number varies. The simulator
is reset once and never stepped, and the wrapper itself is left as it was.
"""

import copy
import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from treepolicy.environments.adapter import Env
from treepolicy.environments.seeds import derived_seeds
from treepolicy.environments.spaces import members_of
from treepolicy.policy import DiscreteActions, Feature, Floats, Schema

# Two unrelated flags agree this often once in a million million tries.
_STEPS = 40
_STEPS_PER_CHOICE = 5


class Probe(NamedTuple):
    """A row for each step, on the two sides of the wrapper."""

    inner_entries: Floats
    outer_entries: Floats
    inner_actions: Any
    outer_actions: Any
    keeps_rewards: bool
    inner_steps: float  # For each of the wrapper's.


def probe(wrapper: gym.Wrapper[Any, Any, Any, Any], inner: Schema, outer: Schema) -> Probe:
    """The schemas are those of the two sides, without digits."""
    seed = derived_seeds(0, "wrapper probe", 1)[0]
    stand_in = _StandIn(wrapper.env, inner, np.random.default_rng(seed))
    shared: dict[int, Any] = {id(wrapper.unwrapped): wrapper.unwrapped, id(wrapper.env): stand_in}
    trial = copy.deepcopy(wrapper, shared)
    trial.reset(seed=seed)
    space = copy.deepcopy(wrapper.action_space)
    space.seed(seed)
    actions = [space.sample() for _ in range(_STEPS)]
    if isinstance(outer.actions, DiscreteActions):
        actions = list(outer.actions.values[:_STEPS] * _STEPS_PER_CHOICE) + actions
    shown, seen, given, passed, total = [], [], [], [], 0.0
    for action in actions:
        stand_in.actions.clear()
        observation, reward, terminated, truncated, _ = trial.step(copy.copy(action))
        shown.append(stand_in.entries)
        seen.append(outer.flatten(observation).copy())
        given += [action] * len(stand_in.actions)
        passed += stand_in.actions
        total += float(reward)
        if terminated or truncated:
            trial.reset()
    return Probe(
        np.array(shown),
        np.array(seen),
        inner.actions.as_rows(passed),
        outer.actions.as_rows(given),
        math.isclose(total, stand_in.total_reward, rel_tol=1e-6),
        len(passed) / len(actions),
    )


class _StandIn(gym.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: Env, schema: Schema, rng: np.random.Generator) -> None:
        super().__init__(env)
        self._schema, self._rng = schema, rng
        self._real, self._info = env.reset(seed=int(rng.integers(2**31, 2**32)))
        self.entries = np.zeros(0)
        self.actions: list[Any] = []
        self.total_reward = 0.0

    def reset(self, **_: Any) -> tuple[Any, dict[str, Any]]:
        return self._observation(), defaultdict(float, self._info or {})

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        reward = self._rng.normal(0, 10)
        self.actions.append(copy.copy(action))
        self.total_reward += reward
        return self._observation(), reward, False, False, defaultdict(float, self._info or {})

    def _observation(self) -> Any:
        schema, members = self._schema, members_of(self.observation_space)
        drawn = schema.unflatten(np.array([self._draw(feature) for feature in schema.features]))

        def typed(key: Any, values: Floats) -> Any:
            return values.astype(members[key].dtype)[()]

        observation: Any
        if isinstance(drawn, Mapping):
            observation = dict(self._real) | {k: typed(k, values) for k, values in drawn.items()}
        elif isinstance(drawn, tuple):
            observation = tuple(typed(place, values) for place, values in enumerate(drawn))
        else:
            observation = typed(None, drawn)
        self.entries = schema.flatten(observation).copy()
        return observation

    def _draw(self, feature: Feature) -> float:
        low, high = feature.bounds
        if not math.isfinite(high - low):
            low = low if math.isfinite(low) else min(high - 4, -2)
            high = min(high, low + 4)
        if feature.kind == "number":
            return self._rng.uniform(low, high)
        return float(np.floor(self._rng.uniform(low, high + 1)))
