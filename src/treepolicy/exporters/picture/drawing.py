"""Lays out and draws DOT with the Graphviz inside pygraphviz, so that no program is needed."""

import math
import threading

from treepolicy.exporters.picture.fonts import load_fonts
from treepolicy.files import writing

PNG_DPI = 200
# A wider picture gets fewer dots an inch, down to a screen's.
PNG_WIDTH, SCREEN_DPI = 4_000, 96
MAX_PNG_PIXELS = 30_000_000
MAX_PNG_SIDE = 16_000

_graphviz_lock = threading.Lock()  # Graphviz keeps its state in globals.


def draw(dot: str, format: str) -> bytes:
    import pygraphviz

    # The fonts' settings and the DOT source both reach Graphviz through temporary files.
    with _graphviz_lock, writing("the temporary files that drawing needs"):
        load_fonts()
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
