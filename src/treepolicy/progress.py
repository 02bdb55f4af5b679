"""Progress on stderr: a bar in a terminal, and a line every few seconds anywhere else."""

import contextlib
import sys
import threading
import time
from collections.abc import Iterator
from typing import Protocol

SECONDS_BETWEEN_LINES = 4.0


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
    from rich.progress import (
        BarColumn,
        Progress,
        TextColumn,
        TimeElapsedColumn,
        TimeRemainingColumn,
    )

    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=24),
        TextColumn("{task.completed:,.0f}/{task.total:,.0f}"),
        TimeElapsedColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.fields[note]}", markup=False),
    )
    with Progress(*columns, console=Console(stderr=True), refresh_per_second=4) as bar:
        task = bar.add_task(title, total=total, note="")
        yield lambda done, note="": bar.update(task, completed=done, note=note)


@contextlib.contextmanager
def _lines(title: str, total: float) -> Iterator[Advance]:
    """A thread prints, so that a long step of the work is no silence."""
    start, finished = time.monotonic(), threading.Event()
    first_done: float | None = None
    latest = (0.0, "")

    def advance(done: float, note: str = "") -> None:
        nonlocal first_done, latest
        latest = done, note
        if first_done is None:
            first_done = done
            show()

    def show() -> None:
        (done, note), seconds = latest, time.monotonic() - start
        gone = done - (first_done or 0)
        left = seconds * (total - done) / gone if gone > 0 and not finished.is_set() else 0
        estimate = f" (about {left / 60:,.0f} min left)" if left >= 60 else ""
        line = f"{title}: {done:,.0f}/{total:,.0f} {note}".rstrip() + estimate
        print(line, file=sys.stderr, flush=True)

    def keep_showing() -> None:
        while not finished.wait(SECONDS_BETWEEN_LINES):
            show()

    thread = threading.Thread(target=keep_showing, daemon=True)
    thread.start()
    try:
        yield advance
    finally:
        finished.set()
        thread.join()
    show()
