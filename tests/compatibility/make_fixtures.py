"""Writes the runs under tests/fixtures/v1, into the working folder. See the README there."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import numpy as np
import yaml
from gymnasium.wrappers import TimeLimit

import treepolicy as tp

POLE = {"env": "CartPole-v1", "max_episode_steps": 60}
PENDULUM = {"env": "Pendulum-v1", "max_episode_steps": 20}

SMALL = {"net_arch": [8], "n_envs": 2, "batch_size": 32, "validations": 4, "validation_episodes": 4}
PPO = SMALL | {"n_timesteps": 256, "n_steps": 32, "n_epochs": 1, "learning_rate": 0.001}
SAC = SMALL | {"n_timesteps": 256, "learning_starts": 32, "buffer_size": 256, "gradient_steps": 2}
DAGGER = {"rounds": 4, "steps_per_round": 100, "validation_episodes": 4}
BRIEFLY = {"simplification.n_timesteps": 1_000}

TREE_BY_SAC = PENDULUM | {"depth": 2, "hyperparams": SAC | BRIEFLY}
GIVEN_TEACHER = PENDULUM | {"policy": "em", "teacher": "sac", "max_splits": 1, "simplify": False}
GIVEN_TEACHER |= {"hyperparams": DAGGER}
OWN_TEACHER = POLE | {"policy": "em", "max_splits": 1}
OWN_TEACHER |= {"hyperparams": PPO | BRIEFLY | {f"distillation.{k}": v for k, v in DAGGER.items()}}
MLP = POLE | {"policy": "mlp", "hyperparams": PPO}

FINISHED = {"sac": TREE_BY_SAC, "distilled": OWN_TEACHER}
# The run, the stage to stop in, and the curve that must by then hold so many points.
INTERRUPTED = {
    "interrupted_sac": (TREE_BY_SAC | {"simplify": False}, "learning", "curve.csv", 3),
    "interrupted_mlp": (MLP, "learning", "curve.csv", 3),
    "interrupted_given_teacher": (GIVEN_TEACHER, "learning", "curve.csv", 2),
    "interrupted_in_teacher": (OWN_TEACHER, "teacher", "teacher/curve.csv", 3),
    "interrupted_after_teacher": (OWN_TEACHER, "learning", "curve.csv", 2),
    "interrupted_simplifying": (TREE_BY_SAC, "simplifying", "curve.csv", 0),
}


def points(curve):
    return len(curve.read_text().splitlines()) - 1 if curve.exists() else 0


def interrupt(name, arguments, stage, curve, n_points):
    """Ctrl-C, during a step of the environment."""
    record, step = Path(name, "run.json"), TimeLimit.step

    def step_or_stop(env, action):
        is_in_stage = record.exists() and json.loads(record.read_text())["stage"] == stage
        if is_in_stage and points(Path(name, curve)) >= n_points:
            raise KeyboardInterrupt
        return step(env, action)

    with mock.patch.object(TimeLimit, "step", step_or_stop), contextlib.suppress(KeyboardInterrupt):
        tp.train(**arguments, out=name, quiet=True)
    assert json.loads(record.read_text())["stage"] == stage, name


def sweep():
    """Seed 0 finished, seed 1 stopped by SIGTERM, seed 2 never started."""
    # The whole recipe, since a run's folder is named by it and the packaged values may change.
    longer = PPO | {"n_timesteps": 1_024, "validations": 16}
    run = tp.train(**POLE, depth=1, hyperparams=longer, simplify=False, quiet=True)
    recipe = yaml.safe_load((run.path / "recipe.yaml").read_text())
    plan = POLE | {"seeds": 3, "simplify": False, "grid": {"gamma": [0.9]}, "config": recipe}
    Path("sweep.yaml").write_text(yaml.safe_dump(plan, sort_keys=False))
    tp.sweep(file="sweep.yaml", seeds=1, out="sweep", quiet=True)

    command = [sys.executable, "-m", "treepolicy", "sweep", "sweep.yaml", "-o", "sweep"]
    with subprocess.Popen([*command, "--workers", "1", "--quiet"]) as process:
        while process.poll() is None and not is_under_way():
            time.sleep(0.002)
        process.send_signal(signal.SIGTERM)
    assert process.returncode == 130 and not list(Path("sweep").rglob("seed_1/evaluation.json"))


def is_under_way():
    for checkpoint in Path("sweep").rglob("seed_1/checkpoint/state.npz"):
        with np.load(checkpoint) as state:
            return json.loads(state["__json__"].tobytes())["num_timesteps"] > 0
    return False


def record_returns():
    """Of whatever acts in each folder, on the first three test episodes."""
    folders = [*FINISHED, *INTERRUPTED, *Path().glob("*/teacher"), *Path().glob("sweep/*/*/seed_*")]
    lines = []
    for folder in sorted(map(os.fspath, folders)):
        if folder != "interrupted_in_teacher":
            task = PENDULUM if "Pendulum" in run_record(folder).read_text() else POLE
            returns = tp.evaluate(folder, **task, episodes=3, quiet=True).returns
            lines.append(f"{folder}: {returns.round(4).tolist()}\n")
    Path("returns.yaml").write_text("".join(lines))


def run_record(folder):
    return Path(folder.removesuffix("/teacher"), "run.json")


if __name__ == "__main__":
    for name, arguments in FINISHED.items():
        tp.train(**arguments, out=name, quiet=True)
    for name, plan in INTERRUPTED.items():
        interrupt(name, *plan)
    sweep()
    record_returns()
