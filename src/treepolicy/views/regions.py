"""What a controller does over a plane of two features, with the visited states on top."""

import colorsys
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import Normalize, to_rgb
from matplotlib.figure import Figure

from treepolicy.errors import InputError, UnsupportedError
from treepolicy.exporters import palette
from treepolicy.language.expression import MEMORY_OPS, Expression
from treepolicy.phrasing import did_you_mean
from treepolicy.policy import Controller, Feature, Floats, Ints, Schema
from treepolicy.policy.names import with_unit
from treepolicy.policy.signals.program import lower
from treepolicy.rollouts.trace import Trace
from treepolicy.verification.proofs.values import read_value
from treepolicy.views.features import (
    Actuator,
    actuators,
    features_by_influence,
    find_features,
    is_faulty,
    source_values,
    sources_of,
    value_names,
)
from treepolicy.views.leaves import add_colour_legend, leaf_labels, leaf_shades, leaves_at
from treepolicy.views.style import INK, AxesLike, add_note, panels, plot, wrapped

# Cells along each axis. A network or a function is asked about each cell in turn.
RESOLUTION, COARSE_RESOLUTION = 300, 72
MAX_PANELS = 6
MAX_DOTS = 3_000
MAX_NAMED = 8
MAX_CATEGORY_TICKS = 20


class _Axis(NamedTuple):
    """A feature or a signal, by its `place`: the centres of its cells, and the span they cover."""

    place: int
    centres: Floats
    span: tuple[float, float]


@plot
def plot_regions(
    trace: Trace,
    x: str | None = None,
    y: str | None = None,
    at: Mapping[str, Any] | None = None,
    *,
    controller: Controller | None = None,
    action: str | None = None,
    ax: AxesLike = None,
) -> Figure:
    """A panel for each actuator, or for `action`: a number in shades, a choice in colours.

    The background is a slice, and a dot has the colour of what was truly done in its state.
    `controller` played the trace, and is needed if that has no policy.
    """
    schema, policy = trace.schema, trace.policy
    is_healthy = ~is_faulty(trace) & np.isfinite(source_values(trace)).all(axis=1)
    if not len(observed := source_values(trace)[is_healthy]):
        raise UnsupportedError("An input was faulty at every step, so there are no states to map.")
    held = np.quantile(observed, 0.5, axis=0, method="lower")  # A flag stays 0 or 1.
    given = find_features(schema, at or {})
    for place, value in zip(given, (at or {}).values(), strict=True):
        held[place] = read_value(schema.sources[place], value)
    cells = RESOLUTION if policy else COARSE_RESOLUTION
    plane = [_axis(schema, place, observed, cells) for place in _choose_plane(trace, x, y)]
    fixed = _fixed_signals(schema, {*given, *(axis.place for axis in plane)})
    actions, regions, is_undefined = _slice(trace, controller, held, plane, fixed)

    taken, mapped = actuators(schema, trace.actions), actuators(schema, actions)
    shown = _choose_actuators(taken, action)
    across = 2 if len(shown) > 2 or (len(shown) == 2 and not taken[shown[0]].choices) else 1
    size = 5.0 + 3.0 * across, 1.6 + 3.2 * -(-len(shown) // across)
    figure, grid = panels(ax, len(shown), across, size)
    rng = np.random.default_rng(0)
    dots = rng.permutation(np.flatnonzero(is_healthy))[:MAX_DOTS]
    xs, ys = [_scattered(schema, axis.place, source_values(trace)[dots], rng) for axis in plane]
    reached = None if policy is None else leaves_at(policy, trace.x[dots])
    image: dict[str, Any] = {"origin": "lower", "aspect": "auto", "interpolation": "nearest"}
    image["extent"] = (*plane[0].span, *plane[1].span)

    for axes, index in zip(grid, shown, strict=True):
        actuator, values = taken[index], mapped[index].values.reshape(cells, cells)
        graph = min(actuator.head, len(regions) - 1)
        if not actuator.choices:
            scale = _colour_scale(actuator, values)
            drawn = axes.imshow(np.ma.masked_where(is_undefined, values), **scale, **image)
            figure.colorbar(drawn, cax=axes.inset_axes((1.02, 0, 0.035, 1)))
            done = actuator.values[dots]
            axes.scatter(xs, ys, c=done, s=7, edgecolors=INK, linewidths=0.15, **scale)
        else:
            labels, done = list(actuator.choices), actuator.values[dots].astype(np.int64)
            colours = list(map(palette.colour, range(len(labels))))
            if policy is not None and reached is not None:
                labels, colours = leaf_labels(policy), leaf_shades(policy)
                # Under a mask too a leaf has one colour, whichever of its actions it takes.
                values, done = regions[graph], reached[graph]
            painted = np.array(list(map(_pale, colours)))[values.astype(np.int64)]
            axes.imshow(np.where(is_undefined[..., None], 1.0, painted), **image)
            axes.scatter(xs, ys, c=[colours[one] for one in done], s=7, alpha=0.8, linewidths=0)
            within = axes if len(shown) > 1 else ax
            add_colour_legend(within, axes, np.append(done, values), labels, colours)
        if len(regions):
            _draw_borders(axes, regions[graph], image)
        title = wrapped(with_unit(actuator.name, actuator.unit), 50)
        axes.set(xlim=plane[0].span, ylim=plane[1].span, title=title)
        _label(axes.xaxis, schema.sources[plane[0].place])
        _label(axes.yaxis, schema.sources[plane[1].place])
    add_note(ax, figure, _note(trace, held, {axis.place for axis in plane}, fixed))
    return figure


def _choose_plane(trace: Trace, x: str | None, y: str | None) -> tuple[int, int]:
    """The features named, or else those with most influence, numbers before flags."""
    named = find_features(trace.schema, [name for name in (x, y) if name is not None])
    if len(set(named)) < len(named):
        raise InputError(f"x and y are both '{x}'. Name two different features.")
    sources = trace.schema.sources
    spare = [p for p in features_by_influence(trace) if p not in named and not sources[p].excluded]
    spare.sort(key=lambda place: not sources[place].is_numeric)
    if len(named) + len(spare) < 2:
        raise UnsupportedError("Decision regions need two features, but this policy reads one.")
    first, second = (named + spare)[:2] if named else sorted(spare[:2])
    return (second, first) if x is None and y is not None else (first, second)


def _choose_actuators(taken: list[Actuator], name: str | None) -> list[int]:
    names = [one.name for one in taken]
    if name is None:
        return list(range(min(len(names), MAX_PANELS)))
    if name not in names:
        hint = did_you_mean(str(name), names) or f" The actuators are {', '.join(names)}."
        raise InputError(f"There is no actuator '{name}'.{hint}")
    return [names.index(name)]


def _axis(schema: Schema, place: int, observed: Floats, cells: int) -> _Axis:
    feature, visited = schema.sources[place], observed[:, place]
    if feature.kind == "number":
        margin = 0.1 * float(np.ptp(visited)) or 0.5
        low, high = visited.min() - margin, visited.max() + margin
    elif feature.kind == "integer":
        low, high = visited.min() - 0.5, visited.max() + 0.5
    else:
        low, high = feature.bounds[0] - 0.5, feature.bounds[1] + 0.5
    centres = low + (np.arange(cells) + 0.5) * (high - low) / cells
    return _Axis(place, centres if feature.kind == "number" else centres.round(), (low, high))


def _fixed_signals(schema: Schema, given: set[int]) -> set[int]:
    """The places of those that a state does not decide: they are given, or have a memory."""
    return {
        place
        for place, tree in enumerate(schema.expressions, len(schema.features))
        if place in given or any(part.op in MEMORY_OPS for part in tree.walk())
    }


def _slice(
    trace: Trace, controller: Controller | None, held: Floats, plane: list[_Axis], fixed: set[int]
) -> tuple[Any, Ints, Any]:
    """For each cell its action, its leaf in each graph, and whether a signal is not finite there.

    It goes a row at a time, since a grid of one-hot columns may not fit in memory.
    """
    (across, up), schema, policy = plane, trace.schema, trace.policy
    n_features, cells = len(schema.features), len(across.centres)
    trees = [
        Expression("input", index=place) if place in fixed else tree
        for place, tree in enumerate(schema.expressions, n_features)
    ]
    signals = lower([one.name for one in schema.signals], trees, schema.sources).on_arrays
    masks = None if trace.masks is None else np.ones((cells, trace.masks.shape[1]), dtype=bool)
    inputs = np.tile(held, (cells, 1))
    inputs[:, across.place] = across.centres
    actions, leaves, undefined = [], [], np.zeros((cells, cells), dtype=bool)
    for row, height in enumerate(up.centres):
        inputs[:, up.place] = height
        if policy is None:
            assert controller is not None
            actions += [_answer(controller, schema, one[:n_features], masks) for one in inputs]
            continue
        places = list(inputs.T)
        with np.errstate(all="ignore"):
            signals.add_values(places)
        computed = [np.broadcast_to(places[place], cells) for place in signals.signal_places]
        x = np.column_stack([schema.feature_columns(inputs[:, :n_features]), *computed])
        undefined[row] = ~np.isfinite(x[:, policy.read_columns]).all(axis=1)
        x[~np.isfinite(x)] = 0
        actions.append(schema.actions.as_rows(policy.decide_batch(x, masks)))
        leaves.append(leaves_at(policy, x))
    regions = np.stack(leaves, axis=1) if leaves else np.empty(0, dtype=np.int64)
    return np.concatenate(actions), regions, undefined


def _answer(controller: Controller, schema: Schema, inputs: Floats, masks: Any) -> Any:
    controller.reset()
    mask = () if masks is None else (masks[0],)
    return schema.actions.as_rows(controller.act(schema.unflatten(inputs), *mask))


def _colour_scale(actuator: Actuator, values: Floats) -> dict[str, Any]:
    """Over the actuator's bounds, so that a teacher's map and its student's can be compared."""
    seen = np.append(values, actuator.values)
    low, high = np.where(np.isfinite(actuator.bounds), actuator.bounds, (seen.min(), seen.max()))
    if low < 0 < high:
        return {"cmap": "coolwarm", "norm": Normalize(-max(-low, high), max(-low, high))}
    return {"cmap": "YlGnBu", "norm": Normalize(low, high)}


def _pale(colour: str) -> tuple[float, float, float]:
    hue, lightness, saturation = colorsys.rgb_to_hls(*to_rgb(colour))
    return colorsys.hls_to_rgb(hue, 0.8 + 0.2 * lightness, 0.6 * saturation)


def _draw_borders(axes: Axes, regions: Ints, image: dict[str, Any]) -> None:
    """A line where two leaves meet."""
    changes = [np.diff(regions, axis=a, prepend=regions.take([0], axis=a)) != 0 for a in (0, 1)]
    lines = np.dstack([np.full((*regions.shape, 3), to_rgb(INK)), changes[0] | changes[1]])
    axes.imshow(lines, **image).set_interpolation("antialiased")


def _scattered(schema: Schema, place: int, observed: Floats, rng: np.random.Generator) -> Floats:
    """Whole-numbered states are spread within their cell, or they would hide each other."""
    spread = 0 if schema.sources[place].kind == "number" else 0.3
    return observed[:, place] + rng.uniform(-spread, spread, len(observed))


def _label(axis: Axis, feature: Feature) -> None:
    axis.set_label_text(feature.label)
    names = value_names(feature)
    if 0 < len(names) <= MAX_CATEGORY_TICKS:
        axis.set_ticks(feature.bounds[0] + np.arange(len(names)), names)


def _note(trace: Trace, held: Floats, plane: set[int], fixed: set[int]) -> str:
    """Says what the slice holds still."""
    schema, first = trace.schema, len(trace.schema.features)
    read = set(range(first))
    if trace.policy is not None:
        read = {schema.columns[c].source for c in np.flatnonzero(trace.policy.read_columns)}
        for signal in reversed(range(first, len(schema.sources))):
            if signal in read - fixed:
                read = (read - {signal}) | sources_of(schema, signal)
    others = []
    for place in sorted(read - plane):
        feature, value = schema.sources[place], held[place]
        names = dict(enumerate(feature.categories, feature.start))
        others.append(f"{feature.name}={names.get(int(value), f'{value:.3g}')}")
    others += ["an episode's first step"] * (trace.policy is None)
    others += ["a mask that allows every action"] * (trace.masks is not None)
    if not others:
        return "Nothing else is read, so the map is exact. A dot is a visited state."
    named = ", ".join(others[:MAX_NAMED]) + ", …" * (len(others) > MAX_NAMED)
    return (
        f"The background is the slice at {named}. A dot is a visited state, in the colour of "
        "what was done there, which may differ from the slice."
    )
