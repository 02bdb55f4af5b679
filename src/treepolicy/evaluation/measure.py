"""Plays a `TreePolicy` and keeps what learners and pictures need: its states, or its result."""

from collections.abc import Iterable
from typing import Any

from treepolicy.environments.environment import Env
from treepolicy.evaluation.play import Episodes, Observer, play
from treepolicy.graph import Floats, Result, TreePolicy


def visited_states(policy: TreePolicy, env: Env, seeds: Iterable[int]) -> tuple[Episodes, Floats]:
    """The episodes, and `x` at each of their steps."""
    observations: list[Any] = []
    episodes = play(
        policy.act, env, seeds, lambda observation, *_: observations.append(observation)
    )
    return episodes, policy.schema.encode_batch(observations)


def measure(
    policy: TreePolicy, env: Env, seeds: Iterable[int], observer: Observer | None = None
) -> tuple[Episodes, TreePolicy]:
    """The episodes, and the policy with their result and edge visits in its provenance."""
    graph, schema = policy.graph, policy.schema
    visits = [[0, 0] for _ in range(graph.n_splits)]
    thresholds = graph.thresholds.tolist()

    def act_and_count(observation: Any) -> Any:
        x = schema.encode(observation)
        path: list[tuple[int, float]] = []
        leaf = graph.leaf_of(x, path)
        for split, value in path:
            visits[split][value > thresholds[split]] += 1
        return schema.actions.decode_one(graph.leaves.output(leaf, x))

    episodes = play(act_and_count, env, seeds, observer)
    result = Result(
        rules_hash=policy.rules_hash,
        mean_return=episodes.mean,
        std_return=float(episodes.returns.std()),
        episodes=len(episodes.seeds),
        first_seed=int(episodes.seeds[0]),
        visits=tuple((no, yes) for no, yes in visits),
    )
    return episodes, policy.with_provenance(result=result)
