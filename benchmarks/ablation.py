"""What each mechanism of the search is worth. A rerun skips the finished runs.

python -m benchmarks.ablation {tuning,growing} [TASK...] [--seeds S...]

`tuning` polishes rough rules, and `growing` grows rules from nothing. Each task is run 16 times a
seed, with half of the mechanisms left out by the rows of a Hadamard matrix, so every run measures
every mechanism. An effect is how many of the 16 places a run rises by keeping it. The returns are
of episodes that no published figure uses.
"""

import argparse
import contextlib
import functools
import tempfile
import textwrap
from collections.abc import Callable, Iterator
from itertools import compress
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import pandas as pd
from scipy.linalg import hadamard
from scipy.stats import rankdata

import treepolicy as tp
from benchmarks.common import load_result, save_result
from benchmarks.requirements import COOLED, INVERTER, QUIET, REACTOR, REQUIRED
from benchmarks.suite import task_options
from treepolicy.environments.loading import load_with_task
from treepolicy.files import write_file
from treepolicy.resources import data_folder
from treepolicy.rollouts.episodes import STEPS
from treepolicy.rollouts.evaluator import Evaluator
from treepolicy.search.distribution import PolicyDistribution
from treepolicy.search.loop import Search

DEVELOPMENT_SEED = 70_000
IS_KEPT = hadamard(16)[:, 1:] > 0  # (runs, mechanisms)
OWN_TASKS = {"reactor": COOLED, "inverter": INVERTER, "heat-pump": REQUIRED}
KINDS = "feature", "error", "change", "integral", "difference", "action", "smooth"
ROUGH_RULES = {
    "inverter": """
        if tank + 20 * price - 0.002 * solar - 3 * running > 54: speed = 0
        else: speed = 0.6
    """,
    "newsvendor": """
        action_0 = clip(0.5 * obs_4 - 0.05 * obs_5 - 0.05 * obs_9 + 0.1 * obs_0, 0, 2000)
    """,
    "flappy": """
        if obs_0 > 0.1:
            if obs_9 + 0.03 * obs_10 - obs_2 > -0.09: action = action_1
            else: action = action_0
        elif obs_9 + 0.03 * obs_10 - obs_5 > -0.09: action = action_1
        else: action = action_0
    """,
}


def options_of(name: str) -> dict[str, Any]:
    is_an_agent = (data_folder("agents") / name).exists()
    return ({"env": name} if is_an_agent else OWN_TASKS.get(name) or task_options(name)) | QUIET


@functools.cache
def disturbed(name: str, seed: int) -> tp.TreePolicy:
    """A shipped agent, with its numbers moved at random."""
    policy, task = load_with_task(data_folder("agents") / name, name)
    with Evaluator(task) as evaluator:
        x = evaluator.play(policy, range(10), STEPS).encoded(policy.schema)
    around = PolicyDistribution.around(policy, x, step=0.8)
    z = np.random.default_rng(seed).standard_normal(around.n_directions)
    return around.space.policy_at(around.points(z[None] / np.linalg.norm(z))[0])


def polished(name: str, steps: int, seed: int, folder: str) -> tp.TreePolicy:
    options = options_of(name) | {"n_timesteps": steps, "seed": seed, "test": False}
    if name == "reactor":
        return tp.tune(f"{REACTOR}/pi.txt", **options).policy
    if name not in ROUGH_RULES:
        start = disturbed(name, seed)
        return tp.simplify(start, polish_only=True, vector_env="envpool", **options).policy
    write_file(path := f"{folder}/rules.txt", textwrap.dedent(ROUGH_RULES[name]))
    return tp.simplify(path, polish_only=True, **options).policy


def grown(name: str, steps: int, seed: int, folder: str) -> tp.TreePolicy:
    options = options_of(name) | {"n_timesteps": steps, "seed": seed, "test_episodes": 2}
    return tp.train(policy="grow", out=folder, **options).policy


@contextlib.contextmanager
def without_starts(*moves: str) -> Iterator[None]:
    add = Search._add_grown_start
    with mock.patch.object(
        Search, "_add_grown_start", lambda search, move: move in moves or add(search, move)
    ):
        yield


def without(how: dict[str, Any] | list[str]) -> Iterator[contextlib.AbstractContextManager]:
    """Constants of `treepolicy.search` at values at which they do nothing, or first moves."""
    if isinstance(how, list):
        yield without_starts(*how)
    else:
        yield from (mock.patch(f"treepolicy.search.{name}", value) for name, value in how.items())


class Part(NamedTuple):
    search: Callable[[str, int, int, str], tp.TreePolicy]
    steps: dict[str, int]
    mechanisms: dict[str, dict[str, Any] | list[str]]


PARTS = {
    "tuning": Part(
        polished,
        {
            "inverter": 300_000,
            "newsvendor": 60_000,
            "flappy": 300_000,
            "reactor": 200_000,
            "MountainCar-v0": 300_000,
            "LunarLander-v3": 300_000,
        },
        {
            "a narrowing step": {"tuning._NARROWING": 1},
            "the last means averaged": {"distribution._MEANS_AVERAGED": 1},
            "a step as wide as is harmless": {"moves._HARMLESS": 0},
            "moves by score as well as rank": {"tuning._BY_SCORE": 0, "tuning._BY_RANK": 1},
            "failed seeds replayed": {"episodes._FAILED_SEEDS_KEPT": 0},
            "a step set by the rate of success": {"tuning._STEP_RATE": 0},
            "a learned covariance": {"distribution._MOST_RATE": 0},
            "longer rounds after a failure": {"schedule._EFFORT": 1},
            "a cap on the step": {"tuning._MOST_DISTANCE": 10},
        },
    ),
    "growing": Part(
        grown,
        {
            "inverter": 1_500_000,
            "mountain_car": 1_000_000,
            "newsvendor": 300_000,
            "flappy": 1_200_000,
            "four_tank": 10_000_000,
            "heat-pump": 1_500_000,
            "wind_turbine": 12_000_000,
        },
        {
            "a start from on-off control": ["switch"],
            "a start from ratios": ["ratio"],
            "a start from all features": ["features"],
            "starts from tracking errors": ["errors", "gain"],
            "no pruning while growing gains": {"schedule._PATIENCE": 0},
            "more steps for the start that is ahead": {"schedule._SHARPNESS": 0},
            "more steps for a start that catches up": {"schedule._CATCHING_UP": np.inf},
            "longer rounds after a failure": {"schedule._EFFORT": 1},
            "new starts when stuck": {"schedule._TRIES_TO_RESTART": np.inf},
            "a first step in proportion to the term": {"moves._SHARE_OF_A_FIRST_TERM": np.inf},
            "several races a round": {"moves._MOST_RACES": 1},
            "unequal shares for the kinds of signal": {"signals._SHARES": dict.fromkeys(KINDS, 1)},
            "idle terms dropped": {"distribution._IDLE": 0},
            "caps on the step in turn": {"schedule._STEP_CAPS": (1,)},
            "proposals screened": {"growth._ALWAYS_RACED": -1},
        },
    ),
}


def measure(part: Part, name: str, seed: int, is_kept: np.ndarray) -> list[float]:
    """Whether the result breaks a limit, its return and its terms."""
    with contextlib.ExitStack() as stack:
        for how in compress(part.mechanisms.values(), ~is_kept):
            for patch in without(how):
                stack.enter_context(patch)
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        policy = part.search(name, part.steps[name], seed, folder)
    result = tp.evaluate(policy, seed=DEVELOPMENT_SEED, episodes=100, **options_of(name))
    is_broken = result.to_dict().get("requirements_met") is False
    return [int(is_broken), float(f"{result.mean:.5g}"), policy.n_terms]


def effects(mechanisms: list[str], runs: list[list[float]]) -> pd.DataFrame:
    """What keeping each adds to the place and to the terms, on one task and seed."""
    broken, returns, terms = np.transpose(runs)
    measures = np.column_stack([rankdata(np.where(broken, -np.inf, returns)), terms])
    signs = np.where(IS_KEPT, 1, -1)[:, : len(mechanisms)]
    return pd.DataFrame(signs.T @ measures / 8, mechanisms, ["places", "terms"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("tasks", nargs="*")
    parser.add_argument("--seeds", type=int, nargs="*", default=[0, 1])
    args = parser.parse_args()
    part, file = PARTS[args.part], f"ablation_{args.part}"
    for seed in args.seeds:
        for name in args.tasks or part.steps:
            if (key := f"{name} seed {seed}") not in load_result(file):
                runs = [measure(part, name, seed, row) for row in IS_KEPT]
                save_result(file, {key: {"mechanisms": list(part.mechanisms), "runs": runs}})
    each = pd.concat([effects(**result) for result in load_result(file).values()])
    print(each.groupby(level=0).agg(["mean", "sem"]).loc[list(part.mechanisms)].round(1))


if __name__ == "__main__":
    main()
