"""The learning curve: curve.csv, and TensorBoard under SB3's names."""

import functools
import math
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from treepolicy.files import write_file
from treepolicy.phrasing import counted
from treepolicy.policy import Floats
from treepolicy.rollouts.statistics import mean_margin

if TYPE_CHECKING:
    from stable_baselines3.common.logger import Logger

_COLUMNS = ("env_steps", "validation_return", "episodes", "low", "high")


class LearningCurve:
    """`low` and `high` bound the 95% interval. Points written by version 0.1 have only a mean."""

    def __init__(self, path: Path, tensorboard_folder: Path | None = None) -> None:
        self._path = path
        lines = path.read_text(encoding="utf-8").split()[1:] if path.exists() else []
        self._rows = [line.split(",") for line in lines]
        self._events = tensorboard_folder

    @functools.cached_property
    def logger(self) -> "Logger":
        """Made on first use, since it imports torch."""
        from stable_baselines3.common.logger import Logger, TensorBoardOutputFormat

        return Logger(None, [TensorBoardOutputFormat(str(self._events))] if self._events else [])

    def add(self, env_steps: int, mean: float, std: float, episodes: int) -> None:
        """A resumed run repeats the steps after its checkpoint, and replaces their points."""
        margin = mean_margin(std, episodes)
        interval = [] if math.isnan(margin) else [f"{mean - margin:.6g}", f"{mean + margin:.6g}"]
        self._rows = [row for row in self._rows if int(row[0]) < env_steps]
        self._rows.append([str(env_steps), f"{mean:.6g}", str(episodes), *interval])
        lines = (
            ",".join(row) + "," * (len(_COLUMNS) - len(row)) for row in [_COLUMNS, *self._rows]
        )
        write_file(self._path, "\n".join(lines) + "\n")
        if self._events:
            self.logger.record("eval/mean_reward", mean)
            self.logger.dump(env_steps)

    def close(self) -> None:
        if self._events:
            self.logger.close()


def moments(returns: Floats) -> tuple[float, float, int]:
    """The mean, deviation and number of the episodes played. The others are NaN."""
    played = returns[np.isfinite(returns)]
    return float(played.mean()), float(played.std()), len(played)


def describe_kept(returns: Floats) -> str:
    """Not "the best return": this estimate moves either way as the policy plays more episodes."""
    mean, std, episodes = moments(returns)
    margin = f" +/- {mean_margin(std, episodes):.3g}" if episodes > 1 else ""
    return f"kept policy: {mean:.5g}{margin} over {counted(episodes, 'episode')}"
