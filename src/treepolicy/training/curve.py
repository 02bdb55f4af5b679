"""The learning curve: curve.csv, and TensorBoard under SB3's names."""

from pathlib import Path

from stable_baselines3.common.logger import KVWriter, Logger, TensorBoardOutputFormat

from treepolicy.errors import import_extra
from treepolicy.files import check_writable, write_file

_HEADER = "env_steps,validation_return"


class Curve:
    def __init__(self, path: Path, tensorboard_folder: Path | None = None) -> None:
        self._path = path
        rows = path.read_text(encoding="utf-8").split()[1:] if path.exists() else []
        self._points = {int(steps): float(mean) for steps, mean in (row.split(",") for row in rows)}
        outputs: list[KVWriter] = []
        if tensorboard_folder is not None:
            check_tensorboard(tensorboard_folder)
            outputs.append(TensorBoardOutputFormat(str(tensorboard_folder)))
        self.logger = Logger(None, outputs)

    def add(self, env_steps: int, mean_return: float) -> None:
        """A resumed run repeats the steps after its checkpoint, and replaces their points."""
        self._points = {steps: mean for steps, mean in self._points.items() if steps < env_steps}
        self._points[env_steps] = mean_return
        rows = (f"{steps},{mean:.6g}" for steps, mean in self._points.items())
        write_file(self._path, "\n".join([_HEADER, *rows]) + "\n")
        self.logger.record("eval/mean_reward", mean_return)
        self.logger.dump(env_steps)

    def close(self) -> None:
        self.logger.close()


def check_tensorboard(folder: Path) -> None:
    import_extra("tensorboard", extra="tensorboard", purpose="--tensorboard-log")
    check_writable(folder / "events")
