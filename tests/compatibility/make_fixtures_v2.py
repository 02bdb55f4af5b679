"""Writes the runs under tests/fixtures/v2, into the working folder. See the README there."""

import contextlib
import itertools
import json
from pathlib import Path
from unittest import mock

import yaml
from gymnasium.wrappers import TimeLimit

import treepolicy as tp
from tests.compatibility.make_fixtures import DAGGER, POLE, PPO, interrupt

CLAIM = "when pole_angle > 0.2 then action == push_right"
SEARCHED = POLE | {"depth": 2, "test_episodes": 5}
SEARCHED |= {"hyperparams": PPO | {"simplification.n_timesteps": 20_000}}
# The rest of each recipe is the packaged one, whose values may change.
SWEEP = POLE | {"policy": ["em", "viper"], "seeds": 1, "teacher": "run", "max_splits": 1}
SWEEP |= {"hyperparams": DAGGER, "n_timesteps": 1_000, "test_episodes": 5}


def interrupt_search(name, after):
    """Ctrl-C, that many steps of the environment into the search."""
    record, step, steps = Path(name, "run.json"), TimeLimit.step, itertools.count()

    def step_or_stop(env, action):
        is_searching = record.exists() and json.loads(record.read_text())["stage"] == "simplifying"
        if is_searching and next(steps) > after:
            raise KeyboardInterrupt
        return step(env, action)

    with mock.patch.object(TimeLimit, "step", step_or_stop), contextlib.suppress(KeyboardInterrupt):
        tp.train(**SEARCHED, vector_env="off", out=name, quiet=True)


if __name__ == "__main__":
    tp.train(**SEARCHED, require=[CLAIM], out="run", quiet=True)
    interrupt("interrupted_learning", SEARCHED | {"vector_env": "off"}, "learning", "curve.csv", 2)
    interrupt_search("interrupted_search", after=12_000)
    Path("sweep.yaml").write_text(yaml.safe_dump(SWEEP, sort_keys=False))
    tp.sweep(file="sweep.yaml", out="sweep", workers=1, quiet=True)
