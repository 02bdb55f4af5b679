"""Fits a packaged recipe to a small step budget, as an environment with slow steps needs."""

from collections.abc import Mapping
from typing import Any

_LEAST_ROLLOUTS = 20
_STEPS_A_VALIDATION = 2_000
_SIMPLIFYING_OVER_LEARNING = 5


def for_budget(recipe: Mapping[str, Any], steps: int) -> dict[str, Any]:
    """The values of a whole `recipe` that are too large for `steps`, made smaller."""
    hyperparams, n_envs = dict(recipe["hyperparams"]), recipe["n_envs"]
    if recipe["algo"] == "ppo" and hyperparams:
        while n_envs > 1 and n_envs * hyperparams["n_steps"] * _LEAST_ROLLOUTS > steps:
            n_envs //= 2
            hyperparams["batch_size"] //= 2
    if "learning_starts" in hyperparams:
        hyperparams["learning_starts"] = min(hyperparams["learning_starts"], steps // 10)
    simplifying = min(recipe["simplification"]["n_timesteps"], _SIMPLIFYING_OVER_LEARNING * steps)
    return {
        "n_envs": n_envs,
        "hyperparams": hyperparams,
        "validations": min(recipe["validations"], max(4, steps // _STEPS_A_VALIDATION)),
        "simplification": {"n_timesteps": simplifying},
    }
