"""What a step through an FMU costs, against a bare FMPy loop with the same reads and writes, and
whether ten thousand episodes leave memory or files behind.

python -m benchmarks.fmu
"""

import tempfile
import time
from pathlib import Path
from typing import Any

import fmpy
import numpy as np
import psutil

from benchmarks.common import median_ratio, save_result
from tests.environments.fmus import build
from treepolicy.environments.loading import load_task

STEPS, EPISODES = 100, 50
# The tank's own step takes next to no time, so that it hides none of the cost.
SIMULATION = {
    "step_seconds": 2,
    "steps": STEPS,
    "act": ["inflow"],
    "observe": ["level", "target"],
    "draw": {"drain": "0.2 to 0.4", "target": "1 to 3 every 50"},
    "reward": "-abs(level - target)",
    "metrics": {"travel": "abs(change(inflow))"},
    "end_when": "level > 3.9",
}


def play(env: Any, episodes: int, steps: int) -> None:
    action = np.array([0.5])
    for seed in range(episodes):
        env.reset(seed=seed)
        for _ in range(steps):
            env.step(action)


def step_cost(path: str, version: int) -> dict[str, Any]:
    """The bare loop is one long simulation. Ours is that too, and then short episodes."""
    folder = fmpy.extract(path, Path(path).with_suffix(""))
    fmu = fmpy.instantiate_fmu(str(folder), fmpy.read_model_description(path, validate=False))
    fmu.enterInitializationMode()
    fmu.exitInitializationMode()
    write, read = (fmu.setReal, fmu.getReal) if version == 2 else (fmu.setFloat64, fmu.getFloat64)
    now = 0.0

    def bare() -> None:
        nonlocal now
        for _ in range(EPISODES * STEPS):
            write([0], [0.5])
            fmu.doStep(now, 2.0)
            read([2])
            now += 2.0

    with load_task(path, describe={"simulation": SIMULATION}).environment.make() as env:
        clock = time.process_time
        return {
            "step_over_bare": median_ratio(lambda: play(env, 1, EPISODES * STEPS), bare, clock),
            "with_resets_over_bare": median_ratio(lambda: play(env, EPISODES, STEPS), bare, clock),
        }


def left_behind(path: str) -> dict[str, float]:
    process, temporary = psutil.Process(), Path(tempfile.gettempdir())

    def held() -> Any:
        folders = len(list(temporary.glob("treepolicy-fmu-*")))
        return np.array([process.memory_info().rss / 1e6, process.num_fds(), folders])

    with load_task(path, describe={"simulation": SIMULATION}).environment.make() as env:
        play(env, 500, 2)
        before = held()
        play(env, 10_000, 2)
        grown = (held() - before).round(2).tolist()
    return dict(zip(("megabytes", "open_files", "folders"), grown, strict=True))


def main() -> None:
    for version in (2, 3):
        with tempfile.TemporaryDirectory() as folder:
            path = build(folder, version)
            costs = step_cost(path, version) | {"left_behind": left_behind(path)}
            save_result("fmu", {f"FMI {version}": costs})


if __name__ == "__main__":
    main()
