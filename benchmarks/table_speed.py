"""How long `fit` takes before it learns, on 100,000 rows by 11 columns, in seconds of one core."""

import contextlib
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd

import treepolicy as tp
from benchmarks.common import save_result

ROWS = 100_000


def seconds_before_learning(data: Any) -> float:
    """The best of three, so that imports do not count."""
    times = []
    for _ in range(3):
        start = time.process_time()
        stopped = mock.patch("treepolicy.learners.policies.fit_policy", side_effect=StopIteration)
        with stopped, contextlib.suppress(StopIteration):
            tp.fit(data, "action")
        times.append(time.process_time() - start)
    return round(min(times), 3)


def measure(folder: Path) -> dict[str, float]:
    rng = np.random.default_rng(0)
    numbers = pd.DataFrame(rng.normal(size=(ROWS, 10))).add_prefix("x")
    numbers["action"] = rng.integers(3, size=ROWS)
    mixed = numbers.assign(
        x0=pd.date_range("2026-01-01", periods=ROWS, freq="min"),
        x1=rng.choice(["eco", "boost", "off"], ROWS),
        action=rng.choice(["heat", "rest"], ROWS),
    )
    numbers.to_csv(folder / "log.csv", index=False)
    sources = {
        "frame_of_numbers": numbers,
        "frame_with_text_and_dates": mixed,
        "csv": folder / "log.csv",
    }
    return {name: seconds_before_learning(data) for name, data in sources.items()}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        save_result("table_speed", {"rows": ROWS, "columns": 11, "seconds": measure(Path(folder))})
