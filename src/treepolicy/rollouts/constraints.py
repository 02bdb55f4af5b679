"""`Constraints`: requirements as learning and search meet them, with their guards and prices."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np

from treepolicy.environments.environment import Env
from treepolicy.environments.seeds import derived_seeds
from treepolicy.environments.task import Task
from treepolicy.errors import InputError, TreePolicyError
from treepolicy.policy import Controller, EpisodeEncoder, Floats, Schema, TreeController, TreePolicy
from treepolicy.rollouts.episodes import (
    Episodes,
    Metric,
    Reducer,
    check_reported,
    parse_metrics,
    read_measure,
)
from treepolicy.verification.guards.guards import Guards
from treepolicy.verification.requirements.margins import Violation, violation
from treepolicy.verification.requirements.penalties import Penalties, Price
from treepolicy.verification.requirements.reading import Requirements, read_requirements

_LEAST_EPISODES_A_SCENARIO = 30

_FIRST = np.zeros(1, np.int64)


class Constraints:
    """Policies are learned without their guards, and are played and saved behind them."""

    def __init__(self, requirements: Requirements, schema: Schema, *, guarded: bool = True) -> None:
        self.requirements, self.limits = requirements, requirements.limits
        self.n_scenarios = len(requirements.scenarios)
        measures = (name for limit in self.limits for name in limit.reads)
        self.metrics = parse_metrics(name for name in measures if name != "return")
        self.penalties = Penalties(self.limits, self.n_scenarios)
        has_guards = guarded and requirements.claims
        self.guards = Guards.of(requirements.claims, schema) if has_guards else None
        self._schema, self._adds_fallback = schema, guarded and requirements.fallback is not None

    def seeds(self, seed: int, purpose: str, count: int) -> list[int]:
        """They take the scenarios in turn."""
        seeds = derived_seeds(seed, purpose, count)
        return [one - (one - seeds[0] - turn) % self.n_scenarios for turn, one in enumerate(seeds)]

    def enough_episodes(self, count: int) -> int:
        """For a validation that has to show limits in each scenario."""
        return max(count, _LEAST_EPISODES_A_SCENARIO * self.n_scenarios) if self.limits else count

    def guarded(self, player: Any) -> Any:
        """A policy stays a policy, and a controller a controller."""
        if self.guards is None and not self._adds_fallback:
            return player
        if isinstance(player, TreePolicy):
            policy = player if self.guards is None else self.guards.apply(player)
            return self.requirements.recorded_in(policy) if self._adds_fallback else policy
        if player.policy is not None:
            return TreeController(self.guarded(player.policy))
        guards = self.guards or Guards.of((), self._schema)
        return _Guarded(player, guards, self.requirements.fallback)

    def with_other_guards_released(self, policy: TreePolicy) -> TreePolicy:
        """Without the names over the guards of claims that it records and that no longer hold it.

        The search would take those for a person's comments, and leave their branches alone.
        """
        try:
            recorded = read_requirements(policy.schema, recorded=policy.provenance.requirements)
        except TreePolicyError:  # That may be why they were left out.
            return policy
        names = {one.name for one in recorded.claims if one not in self.requirements.claims}
        notes = {n: note for n, note in policy.notes.items() if set(note.splitlines()) - names}
        return replace(policy, notes=notes) if names else policy

    def free_rows(self, x: Floats) -> Any:
        """The rows at which the learned policy decides, so that it spends its terms on those."""
        is_free = None if self.guards is None else self.guards.is_free(x)
        return is_free if is_free is not None and is_free.any() else slice(None)

    def update_prices(self, episodes: Episodes) -> None:
        self.penalties.update(episodes.by_measure, episodes.seeds)

    def violation(self, played: Sequence[Episodes]) -> Violation:
        if not self.limits:
            return Violation()
        episodes = Episodes.join(played)
        return violation(self.limits, episodes.by_measure, episodes.seeds % self.n_scenarios)

    def check_reported(self, episodes: Episodes, task: Task) -> None:
        """An episode without a metric would have a sum of 0, and so keep a limit unseen."""
        check_reported(self.metrics, episodes.info_keys, env := task.environment.name)
        for metric in self.metrics:
            if metric.key in episodes.missing_keys:
                raise InputError(
                    f"A limit is on '{metric}', but in some episodes {env} never put "
                    f"'{metric.key}' in a step's info. Report it in every episode, as 0 where "
                    "nothing happened."
                )

    def finished(self, policy: TreePolicy) -> TreePolicy:
        """As it is saved: guarded, proved, and with its requirements."""
        if self.guards is not None:
            policy = self.guards.finish(policy)
        return self.requirements.recorded_in(policy)


class _Guarded(Controller):
    def __init__(self, controller: Controller, guards: Guards, fallback: Any) -> None:
        self.name, self.actions = controller.name, controller.actions
        self._controller, self._guards, self._fallback = controller, guards, fallback
        self._encoder = EpisodeEncoder(guards.schema)

    def reset(self, seed: int = 0) -> None:
        self._controller.reset(seed)
        self._encoder.reset()

    def act(self, observation: Any, mask: Any = None) -> Any:
        schema = self._guards.schema
        if self._fallback is not None and np.isnan(schema.flatten(observation)).any():
            return schema.actions.from_row(self._fallback)
        x = self._encoder.encode(observation)
        action = self._guards.override(x, self._controller.act(observation, mask), mask)
        self.record(action)
        return action

    def record(self, action: Any) -> None:
        self._encoder.record(action)
        self._controller.record(action)


class PenalisedEnv(gym.Wrapper[Any, Any, Any, Any]):
    """A step pays for what it adds to the episode's penalty, so the learner feels a start or a
    trip when it causes one, and not at the episode's end.
    """

    def __init__(self, env: Env, constraints: Constraints) -> None:
        super().__init__(env)
        self._constraints = constraints

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**arguments)
        constraints = self._constraints
        scenario = self.env.get_wrapper_attr("scenario") if constraints.n_scenarios > 1 else 0
        self._charges = [_Charge(one) for one in constraints.penalties.by_scenario[scenario]]
        return observation, info

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        penalty = sum(charge.of_step(float(reward), info) for charge in self._charges)
        return observation, float(reward) - penalty, terminated, truncated, info


class _Charge:
    def __init__(self, price: Price) -> None:
        self._price, self._reducers = price, dict[str, Reducer]()
        for name in price.limit.reads:
            key, _, reduction = name.rpartition(":")  # Without a key, it sums the rewards.
            self._reducers[name] = Reducer(Metric(key, reduction if key else "sum"), 1)
        self._measure = self._so_far()

    def of_step(self, reward: float, info: dict[str, Any]) -> float:
        for reducer in self._reducers.values():
            key = reducer.metric.key
            if not math.isnan(value := read_measure(info, key) if key else reward):
                reducer.add(_FIRST, np.array([value]))
        before, self._measure = self._measure, self._so_far()
        cost = self._price.cost
        return 0.0 if self._measure == before else cost(self._measure) - cost(before)

    def _so_far(self) -> float:
        measures = {name: reducer.so_far() for name, reducer in self._reducers.items()}
        try:
            return float(self._price.limit.values(measures)[0])
        except InputError:  # Early in an episode, a divisor may still be 0.
            return math.nan
