"""Whether `stress` finds rare failures, and whether training under a range survives it.

    python -m benchmarks.stress plants
    python -m benchmarks.stress reactor

Each plant computes with NumPy, so a million random draws run side by side, apart from the library's
scenarios. Their share of failures says how many episodes random draws need.
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

import treepolicy as tp
from benchmarks.common import load_result, save_result
from treepolicy.environments.loading import load_with_task
from treepolicy.rollouts.constraints import Constraints
from treepolicy.rollouts.evaluator import Evaluator
from treepolicy.rollouts.stress.worst_cases import WorstCaseSearch
from treepolicy.verification.requirements.reading import read_requirements
from treepolicy.verification.requirements.scenarios import Range

SEEDS, DRAWS = range(100, 110), 1_000_000  # The search was developed on lower seeds.
REACTOR = Path(__file__).parents[1] / "envs" / "reactor"


class Plant(gym.Env):
    """It observes `x` and `v`. `chance` is the episode's own draw, from -1 to 1."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = gym.spaces.Box(-1, 1, (1,), np.float64)
    metadata = {"feature_names": ["x", "v"], "action_names": ["u"]}
    steps = 20

    def __init__(self, **arguments: Any) -> None:
        vars(self).update(arguments)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.time = 0
        self.start(self.np_random.uniform(-1, 1))
        return np.array([self.x, self.v]), {}

    def step(self, action: Any) -> Any:
        reward, measure = self.advance(action[0])
        self.time += 1
        info = {"measure": float(measure)}
        return np.array([self.x, self.v]), float(reward), False, self.time == self.steps, info


class Shaker(Plant):
    """A mass on a spring. It fails inside its ranges, on a narrow ridge of resonance."""

    rules = "u = -0.05 * v"
    lines = (
        "vary frequency: 0.5 to 4",
        "vary stiffness: 2 to 9",
        "vary damping: 0.05 to 0.6",
        "vary force: 0.7 to 1",
        "require measure:max <= 2.65",
    )
    steps, frequency, stiffness, damping, force = 40, 1.0, 4.0, 0.2, 1.0

    def start(self, chance: Any) -> None:
        self.x, self.v = 0.05 * chance, 0 * chance

    def advance(self, u: Any) -> Any:
        push = self.force * np.sin(0.4 * self.frequency * self.time) + u
        self.v = self.v + 0.4 * (push - self.stiffness * self.x - self.damping * self.v)
        self.x = self.x + 0.4 * self.v
        return -abs(u), abs(self.x)


class Tank(Plant):
    """A level under a surge. It overflows near one corner of six ranges, and nearly runs dry in the
    opposite one, which is a false lead.
    """

    rules = "u = 0.8 * x"
    lines = (
        "vary surge: -0.8 to 1",
        "vary area: 2 to 4",
        "vary pump: 0.7 to 1.3",
        "vary lag: 1 to 4",
        "vary leak: 0 to 0.2",
        "vary offset: -0.2 to 0.2",
        "require measure:max <= 3",
    )
    surge, area, pump, lag, leak, offset = 0.0, 3.0, 1.0, 2.0, 0.1, 0.0

    def start(self, chance: Any) -> None:
        self.x, self.v = 0.05 * chance, 0 * chance

    def advance(self, u: Any) -> Any:
        self.v = self.v + (self.pump * u + self.offset - self.v) / self.lag
        self.x = self.x + (self.surge - self.v - self.leak * self.x) / self.area
        return -abs(self.x), abs(self.x)


class Cart(Plant):
    """It brakes for a wall. Its measure is 0 unless it hits, which takes the worst of three
    surfaces, three ranges and the episode's own chance together.
    """

    rules = "u = -1.5 * v - 0.3 * x - 0.45"
    lines = (
        "vary grip: 1, 0.8, 0.9",
        "vary mass: 1 to 2",
        "vary speed: 1 to 3",
        "vary slope: -0.1 to 0.1",
        "require measure:max <= 0",
    )
    grip, mass, speed, slope, wall = 1.0, 1.5, 2.0, 0.0, 3.85

    def start(self, chance: Any) -> None:
        self.x, self.v = -8 + 0.7 * chance, self.speed + 0 * chance

    def advance(self, u: Any) -> Any:
        self.v = self.v + 0.5 * (self.grip * u / self.mass + self.slope)
        self.x = self.x + 0.5 * self.v
        return -abs(self.x + 1.5), self.x > self.wall


def failing_share(kind: type[Any], policy: tp.TreePolicy, requirements: Any) -> float:
    rng, shares = np.random.default_rng(0), []
    count = DRAWS // len(requirements.scenarios)
    for scenario in requirements.scenarios:
        values = scenario.env_kwargs.items()
        plant = kind(
            **{k: rng.uniform(*v, count) if isinstance(v, Range) else v for k, v in values}
        )
        plant.start(rng.uniform(-1, 1, count))
        worst = np.zeros(count)
        for time in range(plant.steps):
            plant.time = time
            _, measure = plant.advance(policy.act_batch(np.column_stack([plant.x, plant.v]))[:, 0])
            worst = np.maximum(worst, measure)
        shares.append(np.mean(worst > requirements.limits[0].high))
    return float(np.mean(shares))


def episodes_to_failure(
    policy: Any, task: Any, requirements: Any, seed: int, most: int
) -> int | None:
    with Evaluator(task, constraints=Constraints(requirements, task.schema)) as evaluator:
        search = WorstCaseSearch(policy, evaluator, seed)
        search.run(most * task.environment.source.steps)
    failures = np.flatnonzero(search.measures["measure:max"] > requirements.limits[0].high)
    return int(failures[0]) + 1 if failures.size else None


def plants() -> None:
    for kind in (Shaker, Tank, Cart):
        policy, task = load_with_task(tp.from_rules(kind.rules, kind), kind)
        requirements = read_requirements(task.schema, require=kind.lines)
        share = failing_share(kind, policy, requirements)
        allowed = round(0.1 / share)
        found = [episodes_to_failure(policy, task, requirements, seed, allowed) for seed in SEEDS]
        row = {
            "failing_share": round(share, 6),
            "episodes_allowed": allowed,
            "episodes_to_failure": found,
            "seeds_found": len(found) - found.count(None),
        }
        save_result("stress", {kind.__name__: row})


def reactor() -> None:
    env, needs = f"{REACTOR / 'reactor.py'}:Reactor", REACTOR / "requirements.txt"
    for seed in (one for one in (1, 2, 3) if f"reactor, seed {one}" not in load_result("stress")):
        with tempfile.TemporaryDirectory() as folder:
            run = tp.train(
                env, requirements=needs, vary=["ua: 0.7 to 1.3"], seed=seed, out=folder, workers=1
            )
        found = tp.stress(run.policy, env, seed=100 + seed)
        row = {
            "requirements_met": found.requirements_met,
            "worst": {one.limit.text: round(one.value, 3) for one in found.worst},
            "mean_return": round(run.evaluation["mean_return"], 1),
            "n_terms": run.policy.n_terms,
        }
        save_result("stress", {f"reactor, seed {seed}": row})


if __name__ == "__main__":
    for part in sys.argv[1:] or ["plants", "reactor"]:
        {"plants": plants, "reactor": reactor}[part]()
