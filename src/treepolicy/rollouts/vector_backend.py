"""Plays the episodes of many players at once, on the copies of a vector environment."""

import dataclasses
import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from treepolicy.environments.copies import BatchEnv, Flags
from treepolicy.environments.generators import own_generators, seed_generators
from treepolicy.environments.task import Task
from treepolicy.environments.user_code import describe_failure
from treepolicy.environments.vector import VectorSource
from treepolicy.errors import EnvError, InputError, TreePolicyError
from treepolicy.policy import Controller, Floats, Ints, Schema, TreePolicy
from treepolicy.policy.jit import jit
from treepolicy.rollouts.episodes import Episodes, Recording
from treepolicy.rollouts.metrics import Metrics
from treepolicy.rollouts.play import MAX_EPISODE_STEPS, never_ended
from treepolicy.rollouts.population import Population
from treepolicy.verification.requirements.scenario_env import Faults, horizon_of
from treepolicy.verification.requirements.scenarios import Scenario, scenario_at

MAX_COPIES = 1_024
_KEPT_OPEN = 4  # A hundred copies of a physics engine can take 100 MB.
# Compiling takes seconds, which only a schema that many policies share repays.
_FEWEST_POLICIES_TO_COMPILE, _MOST_SCHEMAS_COMPILED = 4, 8

Player = Controller | TreePolicy


class VectorBackend:
    """Episodes are matched by seed only if the copies can be seeded one by one."""

    def __init__(self, source: VectorSource, task: Task, scenarios: Sequence[Scenario]) -> None:
        self.source, self._scenarios = source, scenarios
        self._horizon = horizon_of(task, scenarios)
        self._open: dict[tuple[int, str], BatchEnv] = {}
        self._compiled: list[Schema] = []

    def can_play(self, players: Sequence[Player]) -> bool:
        if len(policies := [p for p in players if isinstance(p, TreePolicy)]) == len(players):
            first, *others = {id(policy.schema): policy.schema for policy in policies}.values()
            return all((o.parts, o.entry_of) == (first.parts, first.entry_of) for o in others)
        is_exact = not any(scenario.has_faults for scenario in self._scenarios)
        return is_exact and len(players) == 1 and getattr(players[0], "acts_in_batches", False)

    def run(
        self, task: Task, players: Sequence[Player], seeds: Sequence[int], recording: Recording
    ) -> list[Episodes]:
        """Episode `e` is that of player `e // len(seeds)`. They are played in waves, one for each
        copy, and all to their end.
        """
        if self.source.is_the_task:  # It ends its own episodes, and a scenario may change when.
            task = dataclasses.replace(task, time_limit=task.environment.max_episode_steps)
        drawn = [scenario_at(self._scenarios, seed) for seed in seeds]
        groups: dict[str, list[int]] = defaultdict(list)
        for place, scenario in enumerate(drawn):
            groups[repr(self._shared_arguments(scenario))].append(place)
        try:
            with own_generators():
                rollout = _Rollout(task, players, seeds, recording, self._horizon)
                rollout.is_compiled = self._compiles(task, players)
                for shared, places in groups.items():
                    waiting = np.add.outer(np.arange(len(players)) * len(seeds), places).ravel()
                    while len(waiting):
                        env = self._env(task, shared, drawn[places[0]], len(waiting), seeds[0])
                        wave, waiting = np.split(waiting, [env.size])
                        scenarios = [drawn[place] for place in (wave % len(seeds)).tolist()]
                        rollout.play(env, wave, scenarios, self.source.free_fields)
            return rollout.episodes()
        except InputError as error:
            raise EnvError(f"In {self.source.name}: {error}") from error
        except (TreePolicyError, MemoryError):
            raise
        except Exception as error:
            raise EnvError(f"{self.source.name} failed: {describe_failure(error)}") from error

    def _compiles(self, task: Task, players: Sequence[Any]) -> bool:
        """Whether the rules are compiled into the episodes. Otherwise they act between steps."""
        if self.source.kind != "compiled" or not isinstance(players[0], TreePolicy):
            return False
        schema, *others = {id(policy.schema): policy.schema for policy in players}.values()
        is_plain = schema.container == schema.actions.container == "array" and not schema.digits
        if not is_plain or task.environment.action_mask or any(one != schema for one in others):
            return False
        is_worth_it = len(players) >= _FEWEST_POLICIES_TO_COMPILE
        if schema not in self._compiled and is_worth_it:
            self._compiled = [*self._compiled, schema][:_MOST_SCHEMAS_COMPILED]
        return schema in self._compiled

    def _shared_arguments(self, scenario: Scenario) -> dict[str, Any]:
        return {k: v for k, v in scenario.env_kwargs.items() if k not in self.source.free_fields}

    def _env(
        self, task: Task, shared: str, scenario: Scenario, n_episodes: int, seed: int
    ) -> BatchEnv:
        size = self.source.size or min(n_episodes, MAX_COPIES)
        if (env := self._open.pop((size, shared), None)) is None:
            if len(self._open) == _KEPT_OPEN:
                self._open.pop(next(iter(self._open))).close()
            kwargs = {**task.environment.kwargs, **scenario.env_kwargs}
            env = self.source.make(dataclasses.replace(task.environment, kwargs=kwargs), size, seed)
        self._open[size, shared] = env  # Last, as the latest used.
        return env

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()


class _Rollout:
    """The episodes of one call, as they are played."""

    is_compiled = False

    def __init__(
        self,
        task: Task,
        players: Sequence[Any],
        seeds: Sequence[int],
        recording: Recording,
        horizon: int,
    ) -> None:
        self._task, self._players, self._horizon = task, players, horizon
        self._seeds, self._recording = np.array(seeds, np.int64), recording
        total = len(players) * len(seeds)
        self._returns, self._lengths = np.zeros(total), np.zeros(total, np.int64)
        self._metrics = Metrics(recording.metrics, total)
        self._steps: dict[str, list[Any]] = defaultdict(list)
        self._schema = getattr(players[0], "schema", task.schema)

    @functools.cached_property
    def _population(self) -> Population:
        return Population(self._players, is_masked=bool(self._task.environment.action_mask))

    def play(
        self, env: BatchEnv, wave: Ints, scenarios: Sequence[Scenario], free: frozenset[str]
    ) -> None:
        episodes, playing = np.resize(wave, env.size), np.arange(env.size) < len(wave)
        seeds = self._seeds[episodes % len(self._seeds)].tolist()
        fields = [{k: v for k, v in s.env_kwargs.items() if k in free} for s in scenarios if free]
        faults = self._faults(env, scenarios, seeds)
        seed_generators(seeds[0])
        observations = env.reset(seeds, fields)
        if not (
            self.is_compiled and faults is None and self._play_compiled(env, episodes, playing)
        ):
            self._play_stepwise(env, observations, episodes, playing, faults)
        if not np.isfinite(self._returns).all():
            raise InputError("A reward is not finite.")
        if self._task.time_limit is None and playing.any():
            raise never_ended(MAX_EPISODE_STEPS)

    def _play_compiled(self, env: Any, episodes: Ints, playing: Flags) -> bool:
        """False, with nothing changed, if an input was faulty."""
        from treepolicy.rollouts import jax_episodes

        policies = [self._players[player] for player in (episodes // len(self._seeds)).tolist()]
        left, still = self._task.time_limit or MAX_EPISODE_STEPS, playing
        kept: dict[str, list[Any]] = defaultdict(list)
        for steps in jax_episodes.play(env.env, policies):
            is_live = np.logical_and.accumulate(np.vstack([still, ~steps.ended[:left]]))
            at, still, left = np.nonzero(is_live[:-1]), is_live[-1], left - len(steps.ended)
            if steps.is_faulty[at].any():
                return False
            found = {f"info {k}": steps.info[k] for k in self._metrics.keys if k in steps.info}
            if self._recording.steps:
                found |= {"observations": steps.inputs, "actions": steps.actions}
            kept["episodes"].append(episodes[at[1]])
            for name, values in (found | {"rewards": steps.rewards}).items():
                kept[name].append(values[at])
            if left <= 0 or not still.any():
                break
        playing[:] = still
        self._add({name: np.concatenate(parts) for name, parts in kept.items()}, env)
        return True

    def _add(self, steps: dict[str, Any], env: BatchEnv) -> None:
        """`steps` has a row for each step of a wave."""
        self._returns += np.bincount(steps["episodes"], steps["rewards"], len(self._returns))
        self._lengths += np.bincount(steps["episodes"], minlength=len(self._returns))
        for key in self._metrics.keys:
            if (values := steps.get(f"info {key}")) is not None:
                self._metrics.add(key, steps["episodes"], values.astype(np.float64))
        if self._recording.steps:
            space: Any = env.env.single_observation_space
            steps["observations"] = (
                steps["observations"].reshape(-1, *space.shape).astype(space.dtype)
            )
            steps["actions"] = self._schema.actions.from_rows(steps["actions"])
            self._keep(np.ones(len(steps["episodes"]), bool), **steps)

    def _play_stepwise(
        self,
        env: BatchEnv,
        observations: Any,
        episodes: Ints,
        playing: Flags,
        faults: Faults | None,
    ) -> None:
        act, schema, copies = self._actor(episodes), self._schema, np.arange(env.size)
        for _ in range(self._task.time_limit or MAX_EPISODE_STEPS):
            masks = env.masks() if self._task.environment.action_mask else None
            if faults is not None:
                inputs = faults.sensed(schema.flatten_batch(observations), copies)
                is_narrow = getattr(observations, "dtype", None) == np.float32
                observations = inputs.astype(np.float32) if is_narrow else inputs
            actions = act(observations, playing, masks)
            if self._recording.steps:
                seen = (
                    env.each(observations)
                    if faults is None
                    else map(schema.unflatten, observations)
                )
                self._keep(playing, episodes=episodes, observations=seen, masks=masks)
                self._keep(playing, actions=env.each_action(actions))
            if faults is not None:
                rows = faults.delivered(schema.actions.as_rows(actions), copies)
                actions = schema.actions.from_rows(np.reshape(rows, (env.size, -1)))
            step = env.step(actions, playing)
            for key in self._metrics.keys:
                values, is_given = env.measure(step, key)
                self._metrics.add(key, episodes[is_given & playing], values[is_given & playing])
                self._keep(playing, **{f"info {key}": values})
            if self._recording.steps:
                self._keep(playing, rewards=step.rewards)
            observations, ended = step.observations, step.terminated | step.truncated
            if not _add_step(step.rewards, ended, episodes, playing, self._returns, self._lengths):
                break

    def _faults(
        self, env: BatchEnv, scenarios: Sequence[Scenario], seeds: list[int]
    ) -> Faults | None:
        if not any(scenario.has_faults for scenario in {id(s): s for s in scenarios}.values()):
            return None
        faults = Faults(self._schema, env.size)
        for copy, seed in enumerate(seeds):
            faults.reset(copy, scenarios[copy % len(scenarios)], seed, self._horizon)
        return faults

    def _actor(self, episodes: Ints) -> Callable[[Any, Flags, Any], Any]:
        if not isinstance(self._players[0], TreePolicy):
            self._players[0].reset(int(self._seeds[episodes[0] % len(self._seeds)]))
            return functools.partial(_act_in_a_batch, self._players[0])
        population = self._population
        population.reset(episodes // len(self._seeds))
        flatten = self._schema.flatten_batch
        return lambda seen, playing, masks: population.act(flatten(seen), playing, masks)

    def _keep(self, playing: Flags, **batches: Any) -> None:
        for name, batch in batches.items() if self._recording.steps else ():
            if isinstance(batch, np.ndarray):
                self._steps[name].extend(batch[playing])
            elif batch is not None:
                self._steps[name].extend(itertools.compress(batch, playing))

    def episodes(self) -> list[Episodes]:
        order = np.argsort(self._steps["episodes"], kind="stable")
        ends, size = np.append(0, self._lengths.cumsum()), len(self._seeds)
        metrics, keys = self._metrics.values(), self._metrics.keys

        def of_player(first: int) -> Episodes:
            own, rows = slice(first, first + size), order[ends[first] : ends[first + size]].tolist()
            steps = {name: [kept[row] for row in rows] for name, kept in self._steps.items()}
            return Episodes(
                self._seeds,
                self._returns[own],
                self._lengths[own],
                {name: values[own] for name, values in metrics.items()},
                *self._metrics.keys_reported(own),
                observations=steps.get("observations", []),
                actions=steps.get("actions", []),
                rewards=steps.get("rewards", []),
                measures={key: np.array(steps.get(f"info {key}", [])) for key in keys},
                masks=np.array(steps["masks"]) if "masks" in steps else None,
            )

        return [of_player(first) for first in range(0, len(self._returns), size)]


def _act_in_a_batch(controller: Controller, observations: Any, playing: Flags, masks: Any) -> Any:
    if isinstance(observations, np.ndarray):
        # Past its end, a copy may show what no controller accepts.
        observations = observations[np.where(playing, np.arange(len(playing)), playing.argmax())]
    return controller.act_batch(observations, masks)


@jit()
def _add_step(
    rewards: Floats, ended: Flags, episodes: Ints, playing: Flags, returns: Floats, lengths: Ints
) -> int:
    """Gives the number of copies that are still playing."""
    n_playing = 0
    for copy in range(len(playing)):
        if playing[copy]:
            returns[episodes[copy]] += rewards[copy]
            lengths[episodes[copy]] += 1
            playing[copy] = not ended[copy]
            n_playing += playing[copy]
    return n_playing
