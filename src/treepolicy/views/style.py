"""The look of every figure, and how a plot draws on the user's axes instead."""

import contextlib
import functools
import io
import math
import re
import textwrap
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal, ParamSpec

import matplotlib as mpl
import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.text import Text
from matplotlib.ticker import MaxNLocator, NullLocator

from treepolicy.errors import InputError
from treepolicy.exporters.palette import ACCENT, GUARD, INK, MUTED

Arguments = ParamSpec("Arguments")
AxesLike = Axes | Sequence[Axes] | np.ndarray | None

GRID = "#e4e8ec"
SERIES = (ACCENT, "#dd8a1c", "#2a9477", "#9559b0", GUARD, "#4aa8d8", "#8a6d3b", MUTED)

_WIDE_FONTS = ("Noto Sans CJK JP", "PingFang SC", "Hiragino Sans", "Microsoft YaHei")
_PLAIN_TEXT = re.compile(r"[-A-Za-z0-9 .,:()\[\]=/\n]*")  # Neither TeX nor mathtext alters it.

# Each of these is one choice: it gives way as a whole if the user has set any of its keys.
_LOOKS: tuple[dict[Any, Any], ...] = (
    {
        "figure.facecolor": "white",
        "axes.facecolor": "white",
        "text.color": INK,
        "axes.labelcolor": INK,
        "axes.edgecolor": "#b4bcc5",
        "grid.color": GRID,
        **dict.fromkeys(("xtick.color", "ytick.color"), "#b4bcc5"),
        **dict.fromkeys(("xtick.labelcolor", "ytick.labelcolor"), MUTED),
    },
    {"font.size": 9, "legend.fontsize": 8.5, "axes.titlesize": 10.5, "figure.titlesize": 10.5},
    {"axes.titleweight": "bold", "figure.titleweight": "bold", "axes.titlelocation": "left"},
    {"axes.spines.top": False, "axes.spines.right": False},
    {"axes.prop_cycle": cycler(color=SERIES)},
    {"axes.axisbelow": True},
    {"legend.frameon": False},
    {"pdf.fonttype": 42},  # Publishers refuse Type 3 fonts.
    {"svg.hashsalt": "treepolicy"},
)


@contextlib.contextmanager
def _styled() -> Iterator[None]:
    installed = {font.name for font in font_manager.fontManager.ttflist}
    fonts = ["sans-serif", *(name for name in _WIDE_FONTS if name in installed)]
    settings: dict[Any, Any] = {}
    for look in (*_LOOKS, {"font.family": fonts}):
        if all(mpl.rcParams[key] == mpl.rcParamsDefault[key] for key in look):
            settings |= look
    with mpl.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def plot(draw: Callable[Arguments, Figure]) -> Callable[Arguments, Figure]:
    """For a function that takes `ax=`. The user's axes keep the user's look.

    The names that it writes are drawn as they stand, and never read as mathematics.
    """

    @functools.wraps(draw)
    def drawn(*values: Arguments.args, **keywords: Arguments.kwargs) -> Figure:
        given = _listed(keywords.get("ax"))
        theirs = {text: text.get_text() for text in _root(given[0]).findobj(Text)} if given else {}
        with contextlib.nullcontext() if given else _styled():
            figure = draw(*values, **keywords)
            for text in figure.findobj(Text):
                words = text.get_text()
                if words != theirs.get(text) and not _PLAIN_TEXT.fullmatch(words):
                    text.set(parse_math=False, usetex=False)
        return figure

    return drawn


class _Figure(Figure):
    """Shows itself in a notebook without pyplot."""

    def draw(self, renderer: Any) -> None:
        with _styled():
            super().draw(renderer)

    def _repr_png_(self) -> bytes:
        return figure_bytes(self, dpi=110)


def panels(
    ax: AxesLike,
    count: int = 1,
    across: int = 1,
    size: tuple[float, float] = (7.5, 4.0),
    heights: Sequence[float] | None = None,
) -> tuple[Figure, list[Axes]]:
    """`count` axes, row by row: in a new figure of `size` inches, or the user's.

    One given subplot is divided among them, and becomes the first.
    """
    if len(given := _listed(ax)) == count:
        return _root(given[0]), given
    first = given[0] if given else _Figure(figsize=size, layout="constrained").add_subplot()
    if len(given) > 1 or (place := first.get_subplotspec()) is None:
        raise InputError(f"This plot has {count} panels. As ax, pass {count} axes or one subplot.")
    if count == 1:
        return _root(first), [first]
    shape = math.ceil(count / across), across
    divide = place.subgridspec if given else first.figure.add_gridspec
    grid = divide(*shape, height_ratios=heights)
    first.set_subplotspec(grid[0])
    return _root(first), [first, *(first.figure.add_subplot(grid[k]) for k in range(1, count))]


def add_legend(
    ax: AxesLike,
    axes: Axes,
    entries: Mapping[str, Any],
    title: str | None = None,
    *,
    beside: bool = False,
) -> None:
    """Inside the user's `axes`, whose figure may hold other plots too. A figure of our own has it
    `beside` its panels, or else below, where it grows so that they keep their height.
    """
    figure, labels = _root(axes), [wrapped(label, 30 if beside else 40) for label in entries]
    options: dict[str, Any] = {"title": title, "handlelength": 1.2 if beside else 2}
    if ax is not None:
        axes.legend(entries.values(), labels, fontsize="small", **options)
    elif beside:
        figure.legend(entries.values(), labels, loc="outside right center", **options)
    else:
        longest = max(len(line) for label in labels for line in label.splitlines())
        options["ncols"] = max(1, int(figure.get_figwidth() / (0.6 + 0.07 * longest)))
        legend = figure.legend(entries.values(), labels, loc="outside lower center", **options)
        figure.set_figheight(
            figure.get_figheight() + legend.get_window_extent().height / figure.dpi
        )


def name_rows(axes: Axes, names: Sequence[str]) -> None:
    """For a plot with a row for each name, from the top."""
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.45, -0.55)
    axes.tick_params(axis="y", length=0, labelcolor=ink())
    axes.grid(axis="x")


def scale_sizes(axes: Axes, sizes: Sequence[float]) -> None:
    """For a plot against terms or splits."""
    axes.grid(axis="y")
    if not sizes:
        axes.set_xticks([])
    elif max(sizes) > 10 * max(min(sizes), 1):
        base = 2 if max(sizes) < 200 * max(min(sizes), 1) else 10
        axes.set_xscale("symlog", base=base, linthresh=1, linscale=0.5)  # A constant has no terms.
        axes.set_xlim(min(sizes) / 1.3 - 0.2, 1.3 * max(sizes))
        axes.xaxis.set_major_formatter("{x:,.0f}")
        axes.xaxis.set_minor_locator(NullLocator())
    else:
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))


def widen_if_flat(axes: Axes, axis: Literal["x", "y"]) -> None:
    """Or the axis would be scaled to rounding errors."""
    low, high = axes.dataLim.intervalx if axis == "x" else axes.dataLim.intervaly
    if 0 <= high - low <= 1e-9 * max(abs(low), 1e-3):
        axes.update_datalim([(low - 1, low - 1), (low + 1, low + 1)], axis == "x", axis == "y")
        axes.autoscale(axis=axis)


def add_note(ax: AxesLike, figure: Figure, note: str) -> None:
    """Under a figure of our own. A paper has its own caption."""
    if ax is None:
        figure.supxlabel(textwrap.fill(note, 125), alpha=0.7, fontsize="small")


def ink() -> Any:
    """The colour of text, which the user's style may have changed."""
    return mpl.rcParams["text.color"]


def figure_bytes(figure: Figure, format: str = "png", dpi: float = 144) -> bytes:
    """The figure as a png, svg or pdf file."""
    buffer = io.BytesIO()
    with _styled():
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


def _listed(ax: Any) -> list[Axes]:
    given = [] if ax is None else list(np.ravel(ax))
    if not all(isinstance(one, Axes) for one in given):
        raise InputError(f"ax takes Matplotlib's axes, one or several, not {ax!r:.60}.")
    return given


def _root(axes: Axes) -> Figure:
    """Also of axes in a subfigure."""
    figure: Any = axes.figure
    return figure.figure  # type: ignore[no-any-return]
