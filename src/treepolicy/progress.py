"""Progress on stderr: a bar in a terminal, an occasional line anywhere else."""

import contextlib
import sys
import time
from collections.abc import Iterator
from typing import Protocol

SECONDS_BETWEEN_LINES = 10.0


class Advance(Protocol):
    def __call__(self, done: float, note: str = "") -> None:
        """Report the total amount done so far."""


def silent(done: float, note: str = "") -> None:
    """An `Advance` that shows nothing."""


@contextlib.contextmanager
def progress(title: str, total: float, *, quiet: bool = False) -> Iterator[Advance]:
    if quiet:
        yield silent
    else:
        with (_bar if sys.stderr.isatty() else _lines)(title, total) as advance:
            yield advance


@contextlib.contextmanager
def _bar(title: str, total: float) -> Iterator[Advance]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=24),
        TextColumn("{task.completed:,.0f}/{task.total:,.0f}"),
        TimeRemainingColumn(elapsed_when_finished=True),
        TextColumn("{task.fields[note]}", markup=False),
    )
    with Progress(*columns, console=Console(stderr=True), refresh_per_second=4) as bar:
        task = bar.add_task(title, total=total, note="")
        yield lambda done, note="": bar.update(task, completed=done, note=note)


@contextlib.contextmanager
def _lines(title: str, total: float) -> Iterator[Advance]:
    start, first_done, next_line_at = time.monotonic(), None, 0.0
    unprinted = ""

    def advance(done: float, note: str = "") -> None:
        nonlocal first_done, next_line_at, unprinted
        first_done = done if first_done is None else first_done
        unprinted = f"{title}: {done:,.0f}/{total:,.0f} {note}".rstrip()
        if (now := time.monotonic()) >= next_line_at:
            left = (now - start) * (total - done) / (done - first_done) if done > first_done else 0
            estimate = f" (about {left / 60:,.0f} min left)" if left >= 60 else ""
            print(unprinted + estimate, file=sys.stderr, flush=True)
            next_line_at, unprinted = now + SECONDS_BETWEEN_LINES, ""

    yield advance
    if unprinted:
        print(unprinted, file=sys.stderr, flush=True)
