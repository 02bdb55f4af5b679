"""How far the actions of the heat pump's PI rules are from those of the PI controller in Python.

python -m benchmarks.pi_rules
"""

import runpy
from pathlib import Path

import numpy as np

import treepolicy as tp
from benchmarks.common import save_result

PLANT = Path(__file__).parents[1] / "envs/heat_pump"
SEEDS = range(60_000, 60_100)


def compare(seeds: range) -> dict[str, float]:
    """The largest gap on the same observations, and with each driving a plant of its own."""
    make_plant = runpy.run_path(str(PLANT / "heat_pump.py"))["HeatPump"]
    make_pi = runpy.run_path(str(PLANT / "baselines.py"))["PI"]
    policy = tp.load(
        PLANT / "pi.txt", f"{PLANT}/heat_pump.py:HeatPump", env_kwargs={"actuator": "inverter"}
    )
    beside, alone = policy.controller(), policy.controller()
    first, second = make_plant("inverter"), make_plant("inverter")
    speeds = []
    for seed in seeds:
        pi, is_over = make_pi(), False
        beside.reset()
        alone.reset()
        seen, seen_alone = first.reset(seed=seed)[0], second.reset(seed=seed)[0]
        while not is_over:
            actions = pi(seen), beside.act(seen), alone.act(seen_alone)
            speeds.append([float(action[0]) for action in actions])
            seen, _, _, is_over, _ = first.step(actions[0])
            seen_alone = second.step(actions[2])[0]
    wanted, same_observations, own_plant = np.transpose(speeds)
    return {
        "episodes": len(seeds),
        "steps": len(wanted),
        "n_terms": policy.n_terms,
        "share_between_limits": round(float(np.mean((wanted > 0.31) & (wanted < 0.99))), 3),
        "max_gap_same_observations": float(np.abs(same_observations - wanted).max()),
        "max_gap_own_plant": float(np.abs(own_plant - wanted).max()),
    }


if __name__ == "__main__":
    save_result("pi_rules", compare(SEEDS))
