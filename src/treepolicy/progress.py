"""Progress on stderr: a bar in a terminal, and a line every few seconds anywhere else."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Protocol

SECONDS_BETWEEN_LINES = 4.0


class Advance(Protocol):
    def __call__(self, done: float, note: str = "") -> None:
        """Report the total amount done so far."""


def progress(title: str, total: float, *, quiet: bool = False) -> AbstractContextManager[Advance]:
    if quiet:
        return nullcontext(lambda done, note="": None)
    return (_bar if sys.stderr.isatty() else _lines)(title, total)


@contextmanager
def _bar(title: str, total: float) -> Iterator[Advance]:
    from rich import progress as bars
    from rich.console import Console

    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(bar_width=24),
        bars.TextColumn("{task.completed:,.0f}/{task.total:,.0f}"),
        bars.TimeElapsedColumn(),
        bars.TimeRemainingColumn(),
        bars.TextColumn("{task.fields[note]}", markup=False),
    )
    with bars.Progress(*columns, console=Console(stderr=True), refresh_per_second=4) as bar:
        task = bar.add_task(title, total=total, note="")
        yield lambda done, note="": bar.update(task, completed=done, note=note)


@contextmanager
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
