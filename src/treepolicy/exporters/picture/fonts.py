"""The fonts that Graphviz finds on Linux.

On a bare system the Fontconfig inside pygraphviz finds no font, and letters are drawn as boxes.
So it gets settings of its own, unless the user has named some.
"""

import contextlib
import functools
import html
import importlib.util
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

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


@functools.cache
def load_fonts() -> None:
    """Graphviz keeps the fonts that it finds on first use: the system's, and matplotlib's."""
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
