"""Runs of a few seconds, on the tasks of `plants`."""

import pytest

import treepolicy as tp
from tests.tasks import QUICK

METHODS = ["dtsemnet", "em", "tnt", "viper", "mlp"]
SHAPELESS = {key: value for key, value in QUICK.items() if key != "depth"} | {"critic_warmup": 500}
ROUNDS = {"rounds": 2, "steps_per_round": 400, "validation_episodes": 8}
BRIEF = {"simplify": False, "test_episodes": 30, "quiet": True}


def learn(env, method="dtsemnet", **arguments):
    recipe = QUICK | {"depth": 2}
    if method != "dtsemnet":
        recipe |= {"learning_rate": 0.01}
    if method not in ("dtsemnet", "mlp"):
        recipe |= {"distillation": ROUNDS}
    return tp.train(env, method, **BRIEF | {"hyperparams": recipe} | arguments)


def distil(env, method, teacher, **arguments):
    arguments = BRIEF | {"hyperparams": ROUNDS, "max_splits": 3} | arguments
    return tp.train(env, method, teacher=teacher, **arguments)


def interrupt(env, method, **arguments):
    """Leaves the folder `run`, a third of the way through reinforcement learning."""

    def press_ctrl_c(local, _):
        if local["self"].num_timesteps > 1_000:
            raise KeyboardInterrupt
        return True

    with pytest.raises(KeyboardInterrupt):
        learn(env, method, out="run", callback=press_ctrl_c, **arguments)
