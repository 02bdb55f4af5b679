"""Lays out and draws DOT with the Graphviz inside pygraphviz, so that no program is needed."""

import contextlib
import functools
import html
import importlib.util
import math
import os
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

from treepolicy.files import writing

PNG_DPI = 200
# A wider picture gets fewer dots an inch, down to a screen's.
PNG_WIDTH, SCREEN_DPI = 4_000, 96
MAX_PNG_PIXELS = 30_000_000
MAX_PNG_SIDE = 16_000

# The first three have the same widths, so an SVG laid out with one fits a viewer that has another.
FONT_FAMILY = "Helvetica,Arial,Liberation Sans,sans-serif"

_STDERR = 2
_VARIABLE = "FONTCONFIG_FILE"
_SETTINGS = """<fontconfig>
  <dir>/usr/share/fonts</dir>
  <dir>/usr/local/share/fonts</dir>
  <dir prefix="xdg">fonts</dir>
  <dir>{bundled}</dir>
  <cachedir prefix="xdg">fontconfig</cachedir>
  <cachedir>{scratch}</cachedir>
  <config><rescan><int>0</int></rescan></config>
  <alias><family>sans-serif</family><prefer><family>DejaVu Sans</family></prefer></alias>
</fontconfig>
"""

_graphviz_lock = threading.Lock()  # Graphviz keeps its state in globals.


def draw(dot: str, format: str) -> bytes:
    import pygraphviz

    # The fonts' settings and the DOT source both reach Graphviz through temporary files.
    with _graphviz_lock, writing("the temporary files that drawing needs"):
        _load_fonts()
        graph = pygraphviz.AGraph(string=dot)
        if format == "png":
            # The first line of the plain format gives the size in inches.
            width, height = map(float, graph.draw(format="plain", prog="dot").split(None, 4)[2:4])
            graph = pygraphviz.AGraph(string=dot)
            graph.graph_attr["dpi"] = _dpi_that_fits(width, height)
        return bytes(graph.draw(format=format, prog="dot"))


def _dpi_that_fits(width: float, height: float) -> float:
    by_area = math.sqrt(MAX_PNG_PIXELS / (width * height))
    return min(
        PNG_DPI, max(PNG_WIDTH / width, SCREEN_DPI), by_area, MAX_PNG_SIDE / max(width, height)
    )


@functools.cache
def _load_fonts() -> None:
    """Graphviz keeps the fonts that it finds on first use: the system's, and matplotlib's.

    On a bare Linux the Fontconfig inside pygraphviz finds none, and letters are drawn as boxes.
    So it gets settings of its own, unless the user has named some.
    """
    import pygraphviz

    matplotlib = importlib.util.find_spec("matplotlib")
    if sys.platform != "linux" or _VARIABLE in os.environ or not (matplotlib and matplotlib.origin):
        return
    bundled = Path(matplotlib.origin).parent / "mpl-data" / "fonts" / "ttf"
    with tempfile.TemporaryDirectory() as scratch, _without_stderr():
        settings = _SETTINGS.format(bundled=html.escape(str(bundled)), scratch=html.escape(scratch))
        path = Path(scratch, "fonts.conf")
        path.write_text(settings, encoding="utf-8")
        os.environ[_VARIABLE] = str(path)
        try:
            pygraphviz.AGraph(string="digraph { text }").draw(format="plain", prog="dot")
        finally:
            del os.environ[_VARIABLE]


@contextlib.contextmanager
def _without_stderr() -> Iterator[None]:
    """Fontconfig also reads the system's sample settings, and warns about what is newer than it."""
    saved, nowhere = os.dup(_STDERR), os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, _STDERR)
    try:
        yield
    finally:
        os.dup2(saved, _STDERR)
        os.close(saved)
        os.close(nowhere)
