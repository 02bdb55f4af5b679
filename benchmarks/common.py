"""What the benchmarks share: saving results, and timing against a baseline in the same run."""

import json
import resource
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from treepolicy.files import write_file

RESULTS = Path(__file__).parent / "results"
TURNS = 5
# The first episode of a published return: of grown rules, and of `simplify` or `tune`.
TEST_SEED, SIMPLIFIED_TEST_SEED = 700_000, 400_000


def load_result(name: str) -> dict[str, Any]:
    path = RESULTS / f"{name}.json"
    return json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}


def save_result(name: str, data: dict[str, Any]) -> None:
    """Add `data` to results/NAME.json, one entry a line, and print it."""
    entries = (load_result(name) | data).items()
    lines = ",\n".join(f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in entries)
    write_file(RESULTS / f"{name}.json", f"{{\n{lines}\n}}\n")
    for key, value in data.items():
        print(f"{key}: {value}", flush=True)


def peak_megabytes() -> int:
    """Of this process so far."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024


def seconds(work: Callable[[], object], clock: Callable[[], float] = time.perf_counter) -> float:
    start = clock()
    work()
    return clock() - start


def median_ratio(
    slow: Callable[[], object],
    fast: Callable[[], object],
    clock: Callable[[], float] = time.perf_counter,
) -> dict[str, float]:
    """The time of `slow` over that of `fast`, in alternating turns after one to warm up."""
    slow(), fast()
    turns = [(seconds(slow, clock), seconds(fast, clock)) for _ in range(TURNS)]
    return {
        "ratio": round(statistics.median(first / second for first, second in turns), 3),
        "numerator_seconds": round(statistics.median(first for first, _ in turns), 6),
        "denominator_seconds": round(statistics.median(second for _, second in turns), 6),
    }
