"""`Match`: one player in one task. It plays episodes, and can play any of them again."""

from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any, NamedTuple

from treepolicy.environments.descriptions import Task
from treepolicy.environments.environment import Env
from treepolicy.evaluation.measure import measure
from treepolicy.evaluation.metrics import Metric, MetricRecorder
from treepolicy.evaluation.play import Episodes, Observer, play
from treepolicy.evaluation.players import Player
from treepolicy.evaluation.trace import Trace, TraceRecorder
from treepolicy.graph import Floats, Schema, TreePolicy


class Outcome(NamedTuple):
    """`policy` is the player's, with these episodes as its result and their environment."""

    episodes: Episodes
    metrics: dict[str, Floats]
    info_keys: set[Any]
    policy: TreePolicy | None
    trace: Trace | None


@dataclass(frozen=True)
class Match:
    player: Player
    task: Task
    metrics: tuple[Metric, ...] = ()

    @property
    def schema(self) -> Schema:
        """A policy speaks in the names that it was made with."""
        return self.player.policy.schema if self.player.policy else self.task.schema

    def play(self, seeds: Iterable[int], *, trace: bool = False) -> Outcome:
        with closing(self.task.environment.make()) as env:
            return self.play_in(env, seeds, trace=trace)

    def play_in(self, env: Env, seeds: Iterable[int], *, trace: bool = False) -> Outcome:
        """Without `trace`, nothing is kept of a step."""
        metrics, steps = MetricRecorder(self.metrics), TraceRecorder(self.metrics)
        wanted: list[tuple[Observer, object]] = [(metrics, self.metrics), (steps, trace)]
        observer = _together([observer for observer, is_wanted in wanted if is_wanted])
        policy, seeds = self.player.policy, self.player.announced(seeds)
        if policy is None:
            episodes = play(self.player.act, env, seeds, observer)
        else:
            episodes, policy = measure(policy, env, seeds, observer)
            policy = policy.with_provenance(**self.task.environment.provenance())
        recorded = steps.trace(self.schema, policy, episodes) if trace else None
        return Outcome(episodes, metrics.values(), metrics.keys_seen, policy, recorded)


def _together(observers: Sequence[Observer]) -> Observer | None:
    if len(observers) < 2:
        return observers[0] if observers else None

    def observe(*step: Any) -> None:
        for observer in observers:
            observer(*step)

    return observe
