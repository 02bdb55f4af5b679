"""Returns on the heat pump under its requirements, against hand-written rules. Saves each run.

python -m benchmarks.requirements tune|simplify|dtsemnet|tnt|inverter... [--seeds S...]

Each policy plays 1,000 episodes from seed 90000 in each scenario, as do the rules that it is
compared with. The inverter has no requirements.
"""

import argparse
import functools
import tempfile
import time
from typing import Any

import treepolicy as tp
from benchmarks.common import load_result, save_result
from treepolicy.resources import data_folder
from treepolicy.rollouts.summaries import Estimate

PLANT = data_folder("envs") / "heat_pump"
STAGED = {
    "env": f"{PLANT}/heat_pump.py:HeatPump",
    "describe": PLANT / "describe.yaml",
    "quiet": True,
}
INVERTER = STAGED | {"env_kwargs": {"actuator": "inverter"}}
REQUIRED = STAGED | {"requirements": PLANT / "requirements.txt"}
TEST = {"episodes": 1_000, "seed": 90_000}


def learn(command: str, seed: int) -> tp.TreePolicy:
    if command in ("tune", "simplify"):
        rules = PLANT / ("tunable.txt" if command == "tune" else "time_of_use.txt")
        return getattr(tp, command)(rules, seed=seed, workers=1, test=False, **REQUIRED).policy
    settings = INVERTER if command == "inverter" else REQUIRED | {"policy": command}
    with tempfile.TemporaryDirectory() as folder:
        return tp.train(seed=seed, out=folder, test_episodes=2, **settings).policy


@functools.cache
def baseline(name: str) -> Any:
    return tp.evaluate(f"{PLANT}/{name}", **TEST, **(REQUIRED if "time" in name else INVERTER))


def measure(command: str, seed: int) -> dict[str, Any]:
    start = time.process_time()
    policy = learn(command, seed)
    figures: dict[str, Any] = {"cpu_seconds": round(time.process_time() - start)}
    test = tp.evaluate(policy, **TEST, **(INVERTER if command == "inverter" else REQUIRED))
    figures |= {"n_terms": policy.n_terms, "mean_return": round(test.mean, 3)}
    for name in (
        ("baselines.py:PI", "inverter.txt") if command == "inverter" else ("time_of_use.txt",)
    ):
        gain = Estimate.of(test.returns - baseline(name).returns)
        figures[f"minus {name}"] = [round(value, 3) for value in (gain.mean, gain.low, gain.high)]
    if test.compliance is not None:
        figures["claims_proved"] = sum(verdict.holds for verdict in test.compliance.claims)
        figures["unmet"] = [
            f"{one.limit.text} ({one.scenario}): {one.bound}"
            for one in test.compliance.limits
            if not one.is_met
        ]
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "commands", nargs="+", choices=("tune", "simplify", "dtsemnet", "tnt", "inverter")
    )
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    args = parser.parse_args()
    for seed in args.seeds:
        for command in args.commands:
            if (key := f"{command} seed {seed}") not in load_result("requirements"):
                save_result("requirements", {key: measure(command, seed)})


if __name__ == "__main__":
    main()
