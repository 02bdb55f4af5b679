"""How good the teacher is, and how close the student comes to it."""

import warnings
from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec
from scipy.special import stdtrit

from treepolicy.environments.baselines import RandomController
from treepolicy.environments.seeds import derived_seeds
from treepolicy.policy import Controller, Floats, TreePolicy
from treepolicy.rollouts.episodes import Episodes
from treepolicy.rollouts.evaluator import Evaluator

_RANDOM_STEPS = 1_000
_RANDOM_EPISODES = 20
_CONFIDENCE = 0.99
# In standard deviations of random play's returns.
_LEAST_LEAD = 0.1


def warn_if_weak(returns: Floats, evaluator: Evaluator, seed: int) -> None:
    """Weak is less than halfway from random play to the reward threshold or, if the environment
    has none, hardly better than random play. A shortfall that may be luck draws no warning.
    """
    task = evaluator.task
    spec = task.environment.source
    goal = spec.reward_threshold if isinstance(spec, EnvSpec) else None
    if task.environment.max_episode_steps or task.environment.kwargs:
        goal = None  # The threshold speaks of the environment as registered.
    if (goal is not None and returns.mean() >= goal) or evaluator.affordable_episodes < 3:
        return
    seeds = derived_seeds(seed, "random play", _RANDOM_EPISODES)
    random = RandomController(task)
    chance = evaluator.play_within_budget(random, seeds, steps=_RANDOM_STEPS, reserve=1).returns
    lead = _LEAST_LEAD * chance.std() if goal is None else (goal - chance.mean()) / 2
    # The halfway mark moves with half of the error in the random score.
    error = np.hypot(_standard_error(returns), _standard_error(chance) / (1 if goal is None else 2))
    freedom = max(min(len(returns), len(chance)) - 1, 2)
    if returns.mean() + stdtrit(freedom, _CONFIDENCE) * error <= chance.mean() + lead:
        threshold = "" if goal is None else f", and the reward threshold is {goal:g}"
        warnings.warn(
            f"The teacher scores badly on {task.environment.name}: {returns.mean():.1f} over "
            f"{len(returns)} episodes. Random actions score {chance.mean():.1f}{threshold}. Its "
            "student will do no better; check the environment and the normalisation statistics.",
            stacklevel=2,
        )


def _standard_error(returns: Floats) -> float:
    return float(np.sqrt(returns.var() / max(len(returns) - 1, 1)))


def compare_with_teacher(
    student: TreePolicy, teacher: Controller, episodes: Episodes
) -> dict[str, Any]:
    """The teacher's return on these episodes, its size, and on what share of their steps the
    student would have done the same.
    """
    ours = student.decide_batch(episodes.encoded(student.schema), episodes.masks)
    closeness = teacher.actions.agreement(ours, episodes.actions)
    size = {"name": teacher.name, "n_parameters": teacher.n_parameters}
    return size | episodes.summary() | closeness
