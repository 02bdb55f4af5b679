"""Default recipes with signals, several actuators and action masks. Resumes from runs/.

python -m benchmarks.signals_and_actions [TASK...] [--seeds S...]

Each policy plays 1,000 episodes from seed 60000, or from 70000 on Taxi and 80000 on the heat pump,
whose recipes have seen the usual episodes.
"""

import argparse
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

import treepolicy as tp
from benchmarks.common import load_result, save_result
from benchmarks.requirements import PLANT, REQUIRED, STAGED
from treepolicy.environments.loading import load_task
from treepolicy.rollouts.statistics import Estimate
from treepolicy.training.run_folder import RunFolder

NAME = "signals_and_actions"
RUNS = Path("runs", NAME)
TEST = {"episodes": 1_000, "seed": 60_000}
TAXI_SEEDS = range(70_000, 71_000)
PLANT_TEST = TEST | {"seed": 80_000}

CARTPOLE = {
    "exclude": ["cart_velocity", "pole_angular_velocity"],
    "signals": {"cart_speed": "change(cart_position)", "pole_speed": "change(pole_angle)"},
}
# In units of the upright pendulum's potential energy, so 1 is just enough to reach the top.
PENDULUM = {"signals": {"energy": "angular_velocity * angular_velocity / 30 + cos_angle"}}
TIMERS = REQUIRED | {"describe": PLANT / "signals.yaml"}
MIXED = STAGED | {"env_kwargs": {"actuator": "mixed"}, "describe": PLANT / "mixed.yaml"}

Figures = dict[str, Any]


def train(seed: int, folder: Path, **settings: Any) -> tp.TreePolicy:
    settings |= {"seed": seed, "test_episodes": 2, "quiet": True}
    is_begun = RunFolder(folder / "run").record.exists()
    return tp.train(**settings, **{"resume" if is_begun else "out": folder / "run"}).policy


def tune(seed: int, folder: Path) -> tp.TreePolicy:
    rules, out = PLANT / "tunable.txt", folder / "tuned.txt"
    return tp.tune(rules, out, seed=seed, workers=1, test=False, **TIMERS).policy


def rounded(returns: Any) -> list[float]:
    """The mean and its 95% interval."""
    estimate = Estimate.of(returns)
    return [round(value, 3) for value in (estimate.mean, estimate.low, estimate.high)]


def plain_test(policy: tp.TreePolicy) -> Figures:
    return {"return": rounded(tp.evaluate(policy, **TEST, quiet=True).returns)}


def taxi_test(policy: tp.TreePolicy) -> Figures:
    """Played by hand, so that the count of illegal actions does not rest on our own masks."""
    env, returns, illegal = gym.make("Taxi-v4"), [], 0
    for seed in TAXI_SEEDS:
        (state, info), total, is_over = env.reset(seed=seed), 0.0, False
        while not is_over:
            action = policy.act(state, mask=info["action_mask"])
            illegal += not info["action_mask"][action]
            state, reward, terminated, truncated, info = env.step(action)
            total, is_over = total + float(reward), terminated or truncated
        returns.append(total)
    return {"return": rounded(np.array(returns)), "illegal_actions": illegal}


def timers_test(policy: tp.TreePolicy) -> Figures:
    """Against the same rules on the plant's own `running` and `dwell`."""
    observing = policy.with_schema(load_task(STAGED["env"], describe=STAGED["describe"]).schema)
    test = tp.evaluate(policy, **PLANT_TEST, **TIMERS)
    other = tp.evaluate(observing, **PLANT_TEST, **REQUIRED)
    assert test.compliance is not None
    return {
        "return": rounded(test.returns),
        "minus observed timers": rounded(test.returns - other.returns),
        "claims_proved": sum(verdict.holds for verdict in test.compliance.claims),
        "unmet": [
            f"{one.limit.text} ({one.scenario}): {one.bound}"
            for one in test.compliance.limits
            if not one.is_met
        ],
    }


@cache
def time_of_use() -> Any:
    return tp.evaluate(PLANT / "time_of_use.txt", **PLANT_TEST, **STAGED).returns


def mixed_test(policy: tp.TreePolicy) -> Figures:
    returns = tp.evaluate(policy, **PLANT_TEST, **MIXED).returns
    return {"return": rounded(returns), "minus time_of_use.txt": rounded(returns - time_of_use())}


TASKS: dict[
    str, tuple[Callable[[int, Path], tp.TreePolicy], Callable[[tp.TreePolicy], Figures]]
] = {
    "cartpole": (partial(train, env="CartPole-v1", describe=CARTPOLE), plain_test),
    "pendulum": (partial(train, env="Pendulum-v1", describe=PENDULUM), plain_test),
    "taxi": (partial(train, env="Taxi-v4", policy="tnt", action_mask=True), taxi_test),
    "timers": (tune, timers_test),
    "mixed": (partial(train, **MIXED), mixed_test),
}


def measure(task: str, seed: int) -> Figures:
    (learn, test), folder = TASKS[task], RUNS / f"{task}_{seed}"
    folder.mkdir(parents=True, exist_ok=True)
    timing, start = folder / "cpu_seconds.txt", time.process_time()
    try:
        policy = learn(seed, folder)
    finally:
        with timing.open("a") as file:
            print(time.process_time() - start, file=file)
    return {
        "cpu_seconds": round(sum(map(float, timing.read_text().split()))),
        **test(policy),
        "n_terms": policy.n_terms,
        "terms_in_rules": sum(graph.n_terms for graph in policy.graphs),
        "rules": str(policy).partition("\n\n")[2],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", metavar="TASK", help=", ".join(TASKS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    args = parser.parse_args()
    for task in args.tasks or TASKS:
        for seed in args.seeds:
            if (key := f"{task} seed {seed}") not in load_result(NAME):
                save_result(NAME, {key: measure(task, seed)})


if __name__ == "__main__":
    main()
