"""Speed of training, acting and start-up, each as a ratio. Run it on an idle machine.

python -m benchmarks.speed [ppo|default_train|sac_update|act|act_batch|start_up ...]
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from sklearn.tree import DecisionTreeClassifier
from stable_baselines3 import PPO, SAC

import treepolicy as tp
from benchmarks.common import median_ratio, save_result
from treepolicy.environments.loading import load_task
from treepolicy.learners.samples import Samples
from treepolicy.learners.scikit import fit_cart
from treepolicy.policy import DiscreteActions, Schema, TreePolicy
from treepolicy.training.model import TrainingModel
from treepolicy.training.recipes import resolve_recipe

Figures = dict[str, Any]


def packaged_model(env: str, *, is_tree: bool = True) -> Any:
    task = load_task(env)
    recipe = resolve_recipe("dtsemnet", task, overrides={"learning_rate": 1e-3})
    if not is_tree:
        recipe.hyperparams.pop("policy_kwargs")
    return TrainingModel(task, recipe, seed=0, is_tree=is_tree).model


def learning_ratio(
    stock: Any, tree: Any, steps: int, clock: Callable[[], float] = time.perf_counter
) -> Figures:
    return median_ratio(
        lambda: stock.learn(steps, reset_num_timesteps=False),
        lambda: tree.learn(steps, reset_num_timesteps=False),
        clock,
    )


def ppo() -> Figures:
    """The LunarLander recipe with MlpPolicy, over the same with the tree."""
    env = "LunarLander-v3"
    return learning_ratio(packaged_model(env, is_tree=False), packaged_model(env), 16_384)


def default_train() -> Figures:
    """On CartPole, start-up and test included: the default method over `--policy dtsemnet`."""

    def train(*flags: str) -> None:
        with tempfile.TemporaryDirectory() as folder:
            command = ["-m", "treepolicy", "train", "--env", "CartPole-v1", "-o", folder, *flags]
            subprocess.run([sys.executable, *command], check=True, capture_output=True)

    return median_ratio(train, partial(train, "--policy", "dtsemnet"))


def sac_update() -> Figures:
    """CPU time of the default SAC recipe's whole loop with `SAC.train`, over that with ours."""
    stock, fused = (packaged_model("MountainCarContinuous-v0") for _ in range(2))
    assert fused._is_covered(), "the recipe falls back to the stock update"
    stock.train = partial(SAC.train, stock)
    for model in (stock, fused):
        model.learn(model.learning_starts)
    return learning_ratio(stock, fused, 1_280, time.process_time)


def act() -> Figures:
    """`model.predict` over `act`, for the same depth-4 tree."""
    model = PPO("DTSemNetPolicy", "LunarLander-v3", policy_kwargs={"depth": 4}, seed=0)
    policy = tp.extract(model)
    observations = list(np.random.default_rng(0).normal(size=(2_000, 8)).astype(np.float32))
    return median_ratio(
        lambda: [model.predict(one, deterministic=True) for one in observations],
        lambda: [policy.act(one) for one in observations],
    )


def act_batch() -> Figures:
    """`act_batch` over scikit-learn's `predict`, on its own tree of 64 leaves and 100k rows."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(100_000, 8)).astype(np.float32)
    labels = (x @ rng.normal(size=(8, 4))).argmax(axis=1)
    cart = DecisionTreeClassifier(max_leaf_nodes=64, random_state=0).fit(x, labels)
    graph = fit_cart(Samples.of_labels(x, labels, 4), max_splits=63)
    policy = TreePolicy(graph, Schema.of_numbers("abcdefgh", DiscreteActions.named("wxyz")))
    assert (policy.act_batch(x) == cart.predict(x)).all(), "the two trees differ"
    return median_ratio(lambda: policy.act_batch(x), lambda: cart.predict(x))


def start_up() -> Figures:
    """`--help` and `show`, each over importing Stable-Baselines3."""

    def python(*arguments: str) -> Any:
        return lambda: subprocess.run([sys.executable, *arguments], check=True, capture_output=True)

    baseline = python("-c", "import stable_baselines3")
    return {
        command[0]: median_ratio(python("-m", "treepolicy", *command), baseline)
        for command in (["--help"], ["show", "LunarLander-v3"])
    }


def main() -> None:
    measures = {f.__name__: f for f in (ppo, default_train, sac_update, act, act_batch, start_up)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(measures))
    torch.set_num_threads(1)
    for name in parser.parse_args().names:
        save_result("speed", {name: measures[name]()})


if __name__ == "__main__":
    main()
