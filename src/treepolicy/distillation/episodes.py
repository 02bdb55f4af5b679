"""Plays the episodes of distillation within its budget of environment steps."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from treepolicy.environments.environment import Env
from treepolicy.evaluation.play import Actor, Observer, play
from treepolicy.graph import Actions, DiscreteActions, Floats

# A challenger is judged after an eighth of the episodes, or this many, and at each doubling.
_LEAST_HEAT = 4
# It is dropped when it trails the best so far by this many standard errors.
_PATIENCE = 0.75


class MeteredEnv:
    """Counts steps. A collection or a race plays one episode, and more only while they fit."""

    def __init__(self, env: Env, max_steps: int, *, steps: int = 0, longest: int = 0) -> None:
        self._env, self._max_steps = env, max_steps
        self.steps = steps
        self.longest = max(longest, (env.spec and env.spec.max_episode_steps) or 0)

    @property
    def is_spent(self) -> bool:
        """Whether it is too late to collect an episode and then validate on another."""
        return not self._has_room(episodes=2)

    def _has_room(self, episodes: int) -> bool:
        return self.steps + episodes * self.longest <= self._max_steps

    def play(self, actor: Actor, seed: int, observer: Observer | None = None) -> float:
        episode = play(actor, self._env, [seed], observer)
        self.steps += episode.steps
        self.longest = max(self.longest, episode.steps)
        return episode.mean

    def collect(self, actor: Actor, seeds: Iterable[int], steps: int) -> tuple[list[Any], Floats]:
        """The observations and returns of whole episodes: enough for `steps`, and at least one."""
        observations: list[Any] = []
        returns = []
        for seed in seeds:
            returns.append(self.play(actor, seed, lambda seen, *_: observations.append(seen)))
            if len(observations) >= steps or self.is_spent:
                break
        return observations, np.array(returns)

    def validate(self, actor: Actor, seeds: Sequence[int]) -> Floats:
        """Returns on as many of `seeds` as the budget allows."""
        return np.array(list(self._returns(actor, seeds)))

    def race(
        self, actor: Actor, seeds: Sequence[int], best: Floats, rng: np.random.Generator
    ) -> Floats:
        """Returns on `seeds`, with NaN where `actor` did not play because it fell behind `best`.

        In a fixed order, a `best` that was lucky on the first episodes would drop every challenger.
        """
        order = rng.permutation(len(seeds))
        returns = np.full(len(seeds), np.nan)
        heat = max(_LEAST_HEAT, len(seeds) // 8)
        for played, value in enumerate(self._returns(actor, [seeds[i] for i in order]), 1):
            returns[order[played - 1]] = value
            if played == heat:
                lead = (returns - best)[order[:heat]]
                if lead.mean() + _PATIENCE * lead.std(ddof=1) / np.sqrt(heat) < 0:
                    break
                heat *= 2
        return returns

    def _returns(self, actor: Actor, seeds: Iterable[int]) -> Iterator[float]:
        for seed in seeds:
            yield self.play(actor, seed)
            if not self._has_room(episodes=1):
                return


def exploring(actor: Actor, actions: Actions, amount: float, rng: np.random.Generator) -> Actor:
    """`actor` with noise. `amount` is the chance of a random choice, or the deviation of a
    continuous action as a share of half its range.
    """
    if amount == 0:
        return actor
    if isinstance(actions, DiscreteActions):
        values = actions.values
        return lambda seen: (
            values[rng.integers(len(values))] if rng.random() < amount else actor(seen)
        )
    low, high = (bound.reshape(actions.shape or -1) for bound in actions.bounds)
    deviation = amount * np.where(np.isfinite(high - low), (high - low) / 2, 1.0)
    return lambda seen: rng.normal(actor(seen), deviation).clip(low, high).astype(actions.dtype)
