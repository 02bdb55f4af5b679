"""Returns of the heat pump and the reactor under their requirements. A rerun skips finished runs.

python -m benchmarks.requirements [ROW...] [--seeds S...]

Each policy plays 1,000 episodes in each scenario, as does the hand-written controller beside it.
"""

import argparse
import functools
import tempfile
import time
from typing import Any, NamedTuple

import treepolicy as tp
from benchmarks.common import SIMPLIFIED_TEST_SEED, TEST_SEED, load_result, save_result
from treepolicy.resources import data_folder

PUMP, REACTOR = data_folder("envs") / "heat_pump", data_folder("envs") / "reactor"
STAGED = {"env": f"{PUMP}/heat_pump.py:HeatPump", "describe": PUMP / "describe.yaml"}
REQUIRED = STAGED | {"requirements": PUMP / "requirements.txt"}
INVERTER = STAGED | {"env_kwargs": {"actuator": "inverter"}}
COOLED = {"env": f"{REACTOR}/reactor.py:Reactor", "requirements": REACTOR / "requirements.txt"}
QUIET = {"workers": 1, "quiet": True}


class Row(NamedTuple):
    """With `rules`, it is `tune`; without, the default `train`."""

    task: dict[str, Any]
    by_hand: str
    rules: str | None = None
    steps: int | None = None


ROWS = {
    "heat-pump": Row(REQUIRED, f"{PUMP}/time_of_use.txt"),
    "inverter": Row(INVERTER, f"{PUMP}/baselines.py:PI"),
    "reactor": Row(COOLED, f"{REACTOR}/pi.txt"),
    "reactor-tune": Row(COOLED, f"{REACTOR}/pi.txt", f"{REACTOR}/pi.txt", 700_000),
}


def learn(row: Row, seed: int) -> tp.TreePolicy:
    settings = row.task | QUIET | {"seed": seed, "n_timesteps": row.steps}
    if row.rules is not None:
        return tp.tune(row.rules, test=False, **settings).policy
    with tempfile.TemporaryDirectory() as folder:
        return tp.train(out=folder, test_episodes=2, **settings).policy


def test(policy: Any, row: Row) -> Any:
    seed = SIMPLIFIED_TEST_SEED if row.rules else TEST_SEED
    return tp.evaluate(policy, episodes=1_000, seed=seed, **row.task, **QUIET)


@functools.cache
def by_hand(name: str) -> float:
    return round(test(ROWS[name].by_hand, ROWS[name]).mean, 3)


def measure(name: str, seed: int) -> dict[str, Any]:
    start = time.process_time()
    policy = learn(ROWS[name], seed)
    seconds, result = time.process_time() - start, test(policy, ROWS[name])
    limits = result.compliance.limits if result.compliance else ()
    return {
        "mean_return": round(result.mean, 3),
        "by_hand": by_hand(name),
        "n_terms": policy.n_terms,
        "unmet": [
            f"{one.limit.text} ({one.scenario}): {one.bound}" for one in limits if not one.is_met
        ],
        "cpu_seconds": round(seconds),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=ROWS, help=", ".join(ROWS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    args = parser.parse_args()
    for seed in args.seeds:
        for name in args.rows:
            if (key := f"{name} seed {seed}") not in load_result("requirements"):
                save_result("requirements", {key: measure(name, seed)})


if __name__ == "__main__":
    main()
