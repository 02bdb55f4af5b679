"""The look of every figure. Names are drawn as they are written, never read as mathematics."""

import contextlib
import functools
import io
import textwrap
import warnings
from collections.abc import Iterator
from typing import Any

import matplotlib as mpl
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from treepolicy.exporters import palette

INK, MUTED, GRID = palette.INK, palette.MUTED, "#e4e8ec"
ACCENT, WARNING = "#2563a8", "#c8452d"
SERIES = (ACCENT, "#dd8a1c", "#2a9477", "#9559b0", WARNING, "#4aa8d8", "#8a6d3b", MUTED)

_WIDE_FONTS = ("Noto Sans CJK JP", "PingFang SC", "Hiragino Sans", "Microsoft YaHei")


@functools.cache
def _settings() -> dict[Any, Any]:
    installed = {font.name for font in font_manager.fontManager.ttflist}
    return {
        "text.parse_math": False,
        "text.usetex": False,
        "text.color": INK,
        "font.family": ["DejaVu Sans", *(name for name in _WIDE_FONTS if name in installed)],
        "font.size": 9,
        "figure.facecolor": "white",
        "figure.titlesize": 10.5,
        "figure.titleweight": "bold",
        "axes.facecolor": "white",
        "axes.edgecolor": "#b4bcc5",
        "axes.labelcolor": INK,
        "axes.formatter.use_mathtext": False,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.titlesize": 10.5,
        "axes.titleweight": "bold",
        "axes.titlelocation": "left",
        "axes.axisbelow": True,
        "axes.prop_cycle": cycler(color=SERIES),
        "grid.color": GRID,
        "xtick.color": "#b4bcc5",
        "ytick.color": "#b4bcc5",
        "xtick.labelcolor": MUTED,
        "ytick.labelcolor": MUTED,
        "legend.frameon": False,
        "legend.fontsize": 8.5,
        "savefig.dpi": 144,
        "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
        "svg.hashsalt": "treepolicy",
    }


@contextlib.contextmanager
def styled() -> Iterator[None]:
    """Build a figure inside this, or in a function decorated with `@styled()`."""
    with mpl.rc_context(_settings()), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


class StyledFigure(Figure):
    """Shows itself in a notebook without pyplot, and keeps its style when it is drawn later."""

    def draw(self, renderer: Any) -> None:
        with styled():
            super().draw(renderer)

    def _repr_png_(self) -> bytes:
        return figure_bytes(self, dpi=110)


def new_figure(width: float = 7.5, height: float = 4.0) -> Figure:
    """An empty figure, sized in inches."""
    return StyledFigure(figsize=(width, height), layout="constrained")


def figure_bytes(figure: Figure, format: str = "png", dpi: float = 144) -> bytes:
    """The figure as a png, svg or pdf file."""
    buffer = io.BytesIO()
    with styled():
        undated = {"CreationDate": None} if format == "pdf" else None
        figure.savefig(buffer, format=format, dpi=dpi, metadata=undated)
    return buffer.getvalue()


def wrapped(label: str, width: int = 30) -> str:
    """A long name on several lines, so that it leaves room for the plot."""
    return textwrap.fill(label, width)


def shortened(label: str, width: int) -> str:
    """On one line of at most `width` characters."""
    line = " ".join(label.split())
    return line if len(line) <= width else line[: width - 1] + "…"
