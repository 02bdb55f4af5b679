"""How good the teacher is, and how close the student comes to it."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec

from treepolicy.distillation.episodes import MeteredEnv, exploring
from treepolicy.distillation.teacher import Teacher
from treepolicy.environments.descriptions import Task
from treepolicy.environments.seeds import derived_seeds
from treepolicy.evaluation.play import play
from treepolicy.graph import DiscreteActions, Floats, TreePolicy

_RANDOM_STEPS = 1_000
_RANDOM_EPISODES = 20

# Continuous actions agree when each is within this share of its range of the teacher's.
AGREEMENT_TOLERANCE = 0.1


def warn_if_weak(teacher: Teacher, task: Task, returns: Floats, env: MeteredEnv, seed: int) -> None:
    """Weak is less than halfway from random play to the reward threshold or, if the environment
    has none, not clearly better than random play.
    """
    spec = task.environment.source
    goal = spec.reward_threshold if isinstance(spec, EnvSpec) else None
    if task.environment.max_episode_steps or task.environment.kwargs:
        goal = None  # The threshold speaks of the environment as registered.
    if (goal is not None and returns.mean() >= goal) or env.is_spent:
        return
    actions = task.schema.actions
    seeds = derived_seeds(seed, "random play", _RANDOM_EPISODES)
    is_discrete = isinstance(actions, DiscreteActions)
    still = actions.decode_one(0 if is_discrete else np.zeros(len(actions.names)))
    actor = exploring(lambda _: still, actions, 1.0, np.random.default_rng(seeds))
    chance = env.collect(actor, seeds, _RANDOM_STEPS)[1]
    error = np.sqrt(chance.var() / len(chance) + returns.var() / len(returns))
    needed = chance.mean() + error if goal is None else (chance.mean() + goal) / 2
    if returns.mean() <= needed:
        threshold = "" if goal is None else f", and the reward threshold is {goal:g}"
        warnings.warn(
            f"The teacher scores badly on {task.environment.name}: {returns.mean():.1f} over "
            f"{len(returns)} episodes. Random actions score {chance.mean():.1f}{threshold}. Its "
            "student will do no better; check the environment and the normalisation statistics.",
            stacklevel=2,
        )


def compare_with_teacher(
    student: TreePolicy, teacher: Teacher, task: Task, seeds: Sequence[int]
) -> dict[str, Any]:
    """The teacher's return on these episodes, its size, and on what share of their steps the
    student would have done the same.
    """
    observations: list[Any] = []
    taught: list[Any] = []

    def record(observation: Any, action: Any, *_: Any) -> None:
        observations.append(observation)
        taught.append(action)

    with task.environment.make() as env:
        episodes = play(teacher.act, env, seeds, record)
    theirs = np.reshape(taught, (len(taught), -1))
    ours = student.act_batch(observations).reshape(theirs.shape)
    actions = task.schema.actions
    if isinstance(actions, DiscreteActions):
        closeness = {"agreement": float(np.mean(ours == theirs))}
    else:
        low, high = actions.bounds
        span = np.where(np.isfinite(high - low), high - low, np.ptp(theirs, axis=0))
        errors = np.abs(ours - theirs)
        closeness = {
            "agreement": float(np.mean(errors <= AGREEMENT_TOLERANCE * span)),
            "mean_action_error": float(errors.mean()),
        }
    return {
        "name": teacher.name,
        "n_parameters": teacher.n_parameters,
        "mean_return": episodes.mean,
        "std_return": float(episodes.returns.std()),
        "episodes": len(episodes.seeds),
        **closeness,
    }
