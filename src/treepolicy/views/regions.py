"""The leaf chosen over a plane of two features, with the visited states on top."""

import colorsys
import textwrap
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axis import Axis
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

from treepolicy.analysis.values import read_value
from treepolicy.errors import InputError, UnsupportedError
from treepolicy.evaluation.trace import Trace, leaves_reached
from treepolicy.exporters import palette
from treepolicy.graph import Feature, Floats, Ints, TreePolicy
from treepolicy.views.features import features_by_influence, find_features, value_names
from treepolicy.views.leaves import leaf_labels, leaf_shades, policy_and_leaves
from treepolicy.views.style import MUTED, new_figure, styled
from treepolicy.views.trajectory import add_legend

RESOLUTION = 400
MAX_DOTS = 3_000
MAX_NAMED = 8
MAX_CATEGORY_TICKS = 20


@styled()
def plot_regions(
    trace: Trace, x: str | None = None, y: str | None = None, at: Mapping[str, Any] | None = None
) -> Figure:
    """The background is a slice. A dot has the colour of the leaf that its state truly reached."""
    policy, leaves = policy_and_leaves(trace, "decision regions")
    features = policy.schema.features
    across, up = _choose_plane(trace, x, y)
    held = np.quantile(trace.inputs, 0.5, axis=0, method="lower")  # A flag stays 0 or 1.
    for name, value in (at or {}).items():
        (place,) = find_features(policy.schema, [name])
        held[place] = read_value(features[place], value)
    (xs, x_span), (ys, y_span) = (_grid(features[i], trace.inputs[:, i]) for i in (across, up))
    regions = _slice(policy, held, (across, xs), (up, ys))

    shades = leaf_shades(policy)
    figure = new_figure(8.0, 5.2)
    axes = figure.subplots()
    axes.imshow(_paint(regions, shades), extent=(*x_span, *y_span), origin="lower", aspect="auto")
    rng = np.random.default_rng(0)
    dots = rng.permutation(len(leaves))[:MAX_DOTS]
    places = [_scattered(features[i], trace.inputs[dots, i], rng) for i in (across, up)]
    colours = [shades[leaf] for leaf in leaves[dots]]
    axes.scatter(places[0], places[1], c=colours, s=7, alpha=0.8, linewidths=0)
    axes.set(xlim=x_span, ylim=y_span, title="Decision regions and visited states")
    _label(axes.xaxis, features[across])
    _label(axes.yaxis, features[up])
    add_legend(figure, np.append(leaves, regions), leaf_labels(policy), shades)
    figure.supxlabel(_caption(policy, held, {across, up}), color=MUTED, fontsize=8)
    return figure


def _choose_plane(trace: Trace, x: str | None, y: str | None) -> tuple[int, int]:
    """The features named, or else those with most influence, numbers before flags."""
    named = find_features(trace.schema, [name for name in (x, y) if name is not None])
    if len(set(named)) < len(named):
        raise InputError(f"x and y are both '{x}'. Name two different features.")
    spare = [place for place in features_by_influence(trace) if place not in named]
    spare.sort(key=lambda place: not trace.schema.features[place].is_numeric)
    if len(named) + len(spare) < 2:
        raise UnsupportedError("Decision regions need two features, but this policy reads one.")
    first, second = (named + spare)[:2] if named else sorted(spare[:2])
    return (second, first) if x is None and y is not None else (first, second)


def _grid(feature: Feature, visited: Floats) -> tuple[Floats, tuple[float, float]]:
    """The centres of the cells along one axis, and the span that they cover."""
    if feature.kind == "number":
        margin = 0.1 * float(np.ptp(visited)) or 0.5
        low, high = visited.min() - margin, visited.max() + margin
    elif feature.kind == "integer":
        low, high = visited.min() - 0.5, visited.max() + 0.5
    else:
        low, high = feature.bounds[0] - 0.5, feature.bounds[1] + 0.5
    centres = low + (np.arange(RESOLUTION) + 0.5) * (high - low) / RESOLUTION
    return centres if feature.kind == "number" else centres.round(), (low, high)


def _slice(
    policy: TreePolicy, held: Floats, across: tuple[int, Floats], up: tuple[int, Floats]
) -> Ints:
    """The leaf of each cell, a row at a time: a whole grid of one-hot columns may not fit."""
    inputs = np.tile(held, (len(across[1]), 1))
    inputs[:, across[0]] = across[1]
    rows = []
    for height in up[1]:
        inputs[:, up[0]] = height
        rows.append(leaves_reached(policy.graph, policy.schema.encode_inputs(inputs)))
    return np.array(rows)


def _paint(regions: Ints, shades: list[str]) -> Floats:
    """Each region in a pale form of its leaf's colour, with a line where two meet."""
    colours = (colorsys.rgb_to_hls(*to_rgb(shade)) for shade in shades)
    pale = [colorsys.hls_to_rgb(hue, 0.8 + 0.2 * light, 0.6 * sat) for hue, light, sat in colours]
    image: Floats = np.array(pale)[regions]
    changes = [np.diff(regions, axis=a, prepend=regions.take([0], axis=a)) != 0 for a in (0, 1)]
    image[changes[0] | changes[1]] = to_rgb(palette.LINE)
    return image


def _scattered(feature: Feature, values: Floats, rng: np.random.Generator) -> Floats:
    """Whole-numbered states are spread within their cell, or they would hide each other."""
    return values if feature.kind == "number" else values + rng.uniform(-0.3, 0.3, len(values))


def _label(axis: Axis, feature: Feature) -> None:
    axis.set_label_text(feature.label)
    names = value_names(feature)
    if 0 < len(names) <= MAX_CATEGORY_TICKS:
        axis.set_ticks(feature.bounds[0] + np.arange(len(names)), names)


def _caption(policy: TreePolicy, held: Floats, plane: set[int]) -> str:
    columns, features = policy.schema.columns, policy.schema.features
    read = {columns[i].source for i in np.flatnonzero(policy.graph.weights.any(axis=0))}
    others = [f"{features[i].name}={held[i]:.3g}" for i in sorted(read - plane)]
    if not others:
        return "The splits read no other feature, so the regions are exact."
    named = ", ".join(others[:MAX_NAMED]) + (", …" if len(others) > MAX_NAMED else "")
    return textwrap.fill(
        f"The background is the slice at {named}. A dot has the colour of the leaf that its "
        "state reached, which may differ from the slice.",
        125,
    )
