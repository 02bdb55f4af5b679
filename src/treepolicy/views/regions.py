"""The leaf chosen over a plane of two features, with the visited states on top."""

import colorsys
import textwrap
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axis import Axis
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

from treepolicy.errors import InputError, UnsupportedError
from treepolicy.exporters import palette
from treepolicy.exporters.subgraphs import subgraphs
from treepolicy.policy import Feature, Floats, Ints, TreePolicy
from treepolicy.rollouts.trace import Trace
from treepolicy.verification.proofs.values import read_value
from treepolicy.views.features import (
    features_by_influence,
    find_features,
    source_values,
    value_names,
)
from treepolicy.views.leaves import leaf_labels, leaf_shades, leaves_at, policy_and_leaves
from treepolicy.views.style import MUTED, new_figure, styled
from treepolicy.views.trajectory import add_legend

RESOLUTION = 400
MAX_PANELS = 4
MAX_DOTS = 3_000
MAX_NAMED = 8
MAX_CATEGORY_TICKS = 20


@styled()
def plot_regions(
    trace: Trace, x: str | None = None, y: str | None = None, at: Mapping[str, Any] | None = None
) -> Figure:
    """The background is a slice. A dot has the colour of the leaf that its state truly reached.

    A signal is an axis like any feature. The graphs of the first few heads have a panel each.
    """
    policy, leaves = policy_and_leaves(trace, "decision regions")
    features, observed = policy.schema.sources, source_values(trace)
    plane = _choose_plane(trace, policy, x, y)
    held = np.quantile(observed, 0.5, axis=0, method="lower")  # A flag stays 0 or 1.
    for name, value in (at or {}).items():
        (place,) = find_features(policy.schema, [name])
        held[place] = read_value(features[place], value)
    across, up = plane
    (xs, x_span), (ys, y_span) = (_grid(features[i], observed[:, i]) for i in plane)
    regions = _slice(policy, held, (across, xs), (up, ys))

    shades, parts = leaf_shades(policy), subgraphs(policy)[:MAX_PANELS]
    rng = np.random.default_rng(0)
    dots = rng.permutation(len(observed))[:MAX_DOTS]
    places = [_scattered(features[i], observed[dots, i], rng) for i in plane]
    figure = new_figure(8.0, 2.4 + 2.8 * len(parts))
    panels = figure.subplots(len(parts), sharex=True, squeeze=False)[:, 0]
    for axes, part, cells, reached in zip(panels, parts, regions, leaves, strict=False):
        axes.imshow(_paint(cells, shades), extent=(*x_span, *y_span), origin="lower", aspect="auto")
        colours = [shades[leaf] for leaf in reached[dots]]
        axes.scatter(places[0], places[1], c=colours, s=7, alpha=0.8, linewidths=0)
        title = f"Decision regions of {part.title}" if part.title else "Decision regions"
        axes.set(xlim=x_span, ylim=y_span, title=f"{title} and visited states")
        _label(axes.yaxis, features[up])
    _label(panels[-1].xaxis, features[across])
    present = np.append(leaves[: len(parts)], regions[: len(parts)])
    add_legend(figure, present, leaf_labels(policy), shades)
    figure.supxlabel(_caption(policy, held, set(plane)), color=MUTED, fontsize=8)
    return figure


def _choose_plane(
    trace: Trace, policy: TreePolicy, x: str | None, y: str | None
) -> tuple[int, int]:
    """The features named, or else those with most influence, numbers before flags."""
    named = find_features(trace.schema, [name for name in (x, y) if name is not None])
    if len(set(named)) < len(named):
        raise InputError(f"x and y are both '{x}'. Name two different features.")
    sources, read = trace.schema.sources, _read_by_splits(policy)
    spare = [p for p in features_by_influence(trace) if p not in named and not sources[p].excluded]
    spare.sort(key=lambda place: (not sources[place].is_numeric, place not in read))
    if len(named) + len(spare) < 2:
        raise UnsupportedError("Decision regions need two features, but this policy reads one.")
    first, second = (named + spare)[:2] if named else sorted(spare[:2])
    return (second, first) if x is None and y is not None else (first, second)


def _read_by_splits(policy: TreePolicy) -> set[int]:
    weights = np.vstack([graph.weights for graph in policy.graphs])
    return {policy.schema.columns[i].source for i in np.flatnonzero(weights.any(axis=0))}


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
    """Each graph's leaf in each cell, a row at a time: a grid of one-hot columns may not fit."""
    inputs = np.tile(held, (len(across[1]), 1))
    inputs[:, across[0]] = across[1]
    rows = []
    for height in up[1]:
        inputs[:, up[0]] = height
        rows.append(leaves_at(policy, policy.schema.signals_as_inputs.encode_inputs(inputs)))
    return np.stack(rows, axis=1)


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


def _value(feature: Feature, value: float) -> str:
    return dict(enumerate(feature.categories, feature.start)).get(int(value), f"{value:.3g}")


def _caption(policy: TreePolicy, held: Floats, plane: set[int]) -> str:
    features, read = policy.schema.sources, _read_by_splits(policy)
    others = [f"{features[i].name}={_value(features[i], held[i])}" for i in sorted(read - plane)]
    if not others:
        return "The splits read no other feature, so the regions are exact."
    named = ", ".join(others[:MAX_NAMED]) + (", …" if len(others) > MAX_NAMED else "")
    return textwrap.fill(
        f"The background is the slice at {named}. A dot has the colour of the leaf that its "
        "state reached, which may differ from the slice.",
        125,
    )
