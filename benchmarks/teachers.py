"""Plays published RL Zoo checkpoints on the test episodes, to check the teacher reader.

python -m benchmarks.teachers --teachers DIR    (DIR is laid out as DLR-RM/rl-trained-agents)
"""

import argparse
from pathlib import Path

import treepolicy as tp
from benchmarks.common import save_result

EXPECTED = {
    "ppo/CartPole-v1_1": 500.0,
    "ppo/Acrobot-v1_1": -72.0,
    "qrdqn/Acrobot-v1_1": -69.2,
    "dqn/MountainCar-v0_1": -101.2,
    "ppo/LunarLander-v2_1": 242.0,
    "ppo/LunarLanderContinuous-v2_1": 268.8,
    "sac/Pendulum-v1_1": -147.9,
    "sac/MountainCarContinuous-v0_1": 94.6,
    "a2c/BipedalWalker-v3_1": 301.3,
    "trpo/Swimmer-v3_1": 357.4,
    "trpo/Hopper-v3_1": 3485.0,
    "sac/HalfCheetah-v3_1": 9408.0,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--teachers", type=Path, required=True)
    teachers = parser.parse_args().teachers
    for folder, expected in EXPECTED.items():
        mean = tp.evaluate(teachers / folder, quiet=True).mean
        save_result("teachers", {folder: {"return": round(mean, 1), "expected": expected}})


if __name__ == "__main__":
    main()
