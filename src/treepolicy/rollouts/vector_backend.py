"""Plays the episodes of many players at once, on the copies of a vector environment."""

import dataclasses
import functools
import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from treepolicy.environments.copies import BatchEnv
from treepolicy.environments.seeds import own_generators, seed_generators
from treepolicy.environments.task import Task
from treepolicy.environments.user_code import failing_as
from treepolicy.environments.vector import VectorSource
from treepolicy.errors import EnvError, InputError
from treepolicy.policy import Controller, Flags, Floats, Ints, Schema, TreePolicy
from treepolicy.policy.jit import jit
from treepolicy.rollouts.episodes import Episodes, Recorder, Recording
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
            first, *others = _schemas_of(policies)
            return all((o.parts, o.entry_of) == (first.parts, first.entry_of) for o in others)
        is_exact = not any(scenario.has_faults for scenario in self._scenarios)
        return is_exact and len(players) == 1 and getattr(players[0], "acts_in_batches", False)

    def run(
        self, task: Task, players: Sequence[Player], seeds: Sequence[int], recording: Recording
    ) -> list[Episodes]:
        """They are played in waves, of an episode for each copy, and all to their end."""
        if self.source.is_the_task:  # It ends its own episodes, and a scenario may change when.
            task = dataclasses.replace(task, time_limit=task.environment.max_episode_steps)
        drawn, free = [scenario_at(self._scenarios, s) for s in seeds], self.source.free_fields
        groups: dict[str, list[int]] = defaultdict(list)
        for place, scenario in enumerate(drawn):
            shared = {key: value for key, value in scenario.env_kwargs.items() if key not in free}
            groups[repr(shared)].append(place)
        recorder = Recorder(recording, seeds, len(players))
        waves = _Waves(task, players, recorder, drawn, self._horizon, self._compiles(task, players))
        try:
            with own_generators(), failing_as(EnvError, f"{self.source.name} failed"):
                for key, places in groups.items():
                    waiting = np.add.outer(np.arange(len(players)) * len(seeds), places).ravel()
                    while len(waiting):
                        env = self._env(task, key, drawn[places[0]], len(waiting), seeds[0])
                        waves.play(env, waiting[: env.size], free)
                        waiting = waiting[env.size :]
            return recorder.episodes()
        except InputError as error:
            raise EnvError(f"In {self.source.name}: {error}") from error

    def _compiles(self, task: Task, players: Sequence[Any]) -> bool:
        """Whether the rules are compiled into the episodes. Otherwise they act between steps."""
        if self.source.kind != "compiled" or not isinstance(players[0], TreePolicy):
            return False
        schema, *others = _schemas_of(players)
        is_plain = schema.container == schema.actions.container == "array" and not schema.digits
        if not is_plain or task.environment.action_mask or any(one != schema for one in others):
            return False
        if schema not in self._compiled and len(players) >= _FEWEST_POLICIES_TO_COMPILE:
            self._compiled = [*self._compiled, schema][:_MOST_SCHEMAS_COMPILED]
        return schema in self._compiled

    def _env(self, task: Task, key: str, scenario: Scenario, wanted: int, seed: int) -> BatchEnv:
        size = self.source.size or min(wanted, MAX_COPIES)
        if (env := self._open.pop((size, key), None)) is None:
            if len(self._open) == _KEPT_OPEN:
                self._open.pop(next(iter(self._open))).close()
            env = self.source.make(task.environment.with_kwargs(scenario.env_kwargs), size, seed)
        self._open[size, key] = env  # Last, as the latest used.
        return env

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()


def _schemas_of(policies: Sequence[TreePolicy]) -> list[Schema]:
    return list({id(policy.schema): policy.schema for policy in policies}.values())


@dataclasses.dataclass
class _Waves:
    """Plays into `recorder`, each of whose seeds has drawn one of `scenarios`."""

    task: Task
    players: Sequence[Any]
    recorder: Recorder
    scenarios: Sequence[Scenario]
    horizon: int
    is_compiled: bool

    def __post_init__(self) -> None:
        self._has_rules = isinstance(self.players[0], TreePolicy)
        self._schema = getattr(self.players[0], "schema", self.task.schema)
        self._limit = self.task.time_limit or MAX_EPISODE_STEPS
        self._is_masked = bool(self.task.environment.action_mask)

    @functools.cached_property
    def _population(self) -> Population:
        return Population(self.players, is_masked=self._is_masked)

    def play(self, env: BatchEnv, wave: Ints, free_fields: frozenset[str]) -> None:
        """Spare copies repeat the episodes of the `wave`, and count for nothing."""
        episodes, playing = np.resize(wave, env.size), np.arange(env.size) < len(wave)
        owners, places = np.divmod(episodes, len(self.scenarios))
        seeds = self.recorder.seeds[places].tolist()
        drawn = [self.scenarios[place] for place in places.tolist()]
        faults = None
        if any(scenario.has_faults for scenario in {id(one): one for one in drawn}.values()):
            faults = Faults(self._schema, env.size)
            for copy, (scenario, seed) in enumerate(zip(drawn, seeds, strict=True)):
                faults.reset(copy, scenario, seed, self.horizon)
        own = [one.env_kwargs for one in drawn if free_fields]
        seed_generators(seeds[0])
        first = env.reset(seeds, [{k: one[k] for k in one if k in free_fields} for one in own])
        if faults or not (self.is_compiled and self._play_compiled(env, owners, episodes, playing)):
            if self._has_rules:
                self._population.reset(owners)
            else:
                self.players[0].reset(seeds[0])
            self._play_stepwise(env, first, episodes, playing, faults)
        if not np.isfinite(self.recorder.returns).all():
            raise InputError("A reward is not finite.")
        if self.task.time_limit is None and playing.any():
            raise never_ended(MAX_EPISODE_STEPS)

    def _play_compiled(self, env: Any, owners: Ints, episodes: Ints, playing: Flags) -> bool:
        from treepolicy.rollouts import jax_episodes

        policies = [self.players[owner] for owner in owners.tolist()]
        return jax_episodes.play(env.env, policies, self.recorder, episodes, playing, self._limit)

    def _act(self, observations: Any, playing: Flags, masks: Any) -> Any:
        if self._has_rules:
            return self._population.act(self._schema.flatten_batch(observations), playing, masks)
        if isinstance(observations, np.ndarray):
            # Past its end, a copy may show what no controller accepts.
            shown = np.where(playing, np.arange(len(playing)), playing.argmax())
            observations = observations[shown]
        return self.players[0].act_batch(observations, masks)

    def _play_stepwise(
        self, env: BatchEnv, first: Any, episodes: Ints, playing: Flags, faults: Faults | None
    ) -> None:
        schema, recorder, copies = self._schema, self.recorder, np.arange(env.size)
        observations, totals = first, (recorder.returns, recorder.lengths)
        for _ in range(self._limit):
            masks = env.masks() if self._is_masked else None
            if faults:
                inputs = faults.sensed(schema.flatten_batch(observations), copies)
                is_narrow = getattr(observations, "dtype", None) == np.float32
                observations = inputs.astype(np.float32) if is_narrow else inputs
            actions = self._act(observations, playing, masks)
            if recorder.keeps_steps:  # Before the step, which may write into these.
                seen = map(schema.unflatten, observations) if faults else env.each(observations)
                chosen = env.each(actions, env.env.action_space)
            if faults:
                rows = faults.delivered(schema.actions.as_rows(actions), copies)
                actions = schema.actions.from_rows(np.reshape(rows, (env.size, -1)))
            step = env.step(actions, playing)
            for key in recorder.measures:
                values, is_given = env.measure(step, key)
                recorder.measure(key, episodes[playing], values[playing], is_given[playing])
            if recorder.keeps_steps:
                batches = (episodes, seen, chosen, step.rewards, masks)
                recorder.keep(*(_where(playing, batch) for batch in batches))
            observations = step.observations
            if not _add_step(*step[1:4], episodes, playing, *totals):
                break


def _where(playing: Flags, batch: Any) -> Any:
    if isinstance(batch, np.ndarray):
        return batch[playing]
    return () if batch is None else itertools.compress(batch, playing)


@jit()
def _add_step(
    rewards: Floats,
    terminated: Flags,
    truncated: Flags,
    episodes: Ints,
    playing: Flags,
    returns: Floats,
    lengths: Ints,
) -> int:
    """Gives the number of copies that are still playing."""
    n_playing = 0
    for copy in range(len(playing)):
        if playing[copy]:
            returns[episodes[copy]] += rewards[copy]
            lengths[episodes[copy]] += 1
            playing[copy] = not (terminated[copy] or truncated[copy])
            n_playing += playing[copy]
    return n_playing
