"""What a controller does over a plane of two features, with the visited states on top."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize, to_rgb
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

from treepolicy.errors import InputError, UnsupportedError
from treepolicy.exporters.palette import INK, tint
from treepolicy.language.expression import Expression
from treepolicy.policy import Controller, Floats, Ints, Output, TreePolicy
from treepolicy.policy.signals.program import lower
from treepolicy.rollouts.trace import Trace
from treepolicy.verification.proofs.explanation_inputs import remembering
from treepolicy.views import steps, style

# Cells along each axis. A network or a function is asked about each cell in turn.
RESOLUTION, COARSE_RESOLUTION = 300, 72
MAX_PANELS = 6
MAX_DOTS = 3_000
MAX_NAMED = 8
MAX_CATEGORY_TICKS = 20


@style.plot
def plot_regions(
    trace: Trace,
    x: str | None = None,
    y: str | None = None,
    at: Mapping[str, Any] | None = None,
    *,
    controller: Controller | None = None,
    action: str | None = None,
    ax: style.AxesLike = None,
) -> Figure:
    """A panel for each actuator, or for `action`: a number in shades, a choice in colours.

    The background is a slice, and a dot has the colour of what was truly done in its state.
    `controller` played the trace, and is needed if that has no policy.
    """
    schema, policy, plane = trace.schema, trace.policy, _Plane(trace, x, y, at or {})
    taken = steps.actuators(schema, trace.actions)
    shown = steps.places_of([action] if action else [], taken, "actuator")
    shown = shown or list(range(len(taken)))[:MAX_PANELS]
    actions, leaves, is_undefined = plane.follow(policy) if policy else plane.ask(controller)
    mapped = steps.actuators(schema, actions)
    across = 2 if len(shown) > 2 or (len(shown) == 2 and not taken[shown[0]].choices) else 1
    size = 5.0 + 3.0 * across, 1.6 + 3.2 * -(-len(shown) // across)
    figure, grid = style.panels(ax, len(shown), across, size)
    dots, xs, ys = plane.dots()

    for axes, index in zip(grid, shown, strict=True):
        actuator, values = taken[index], mapped[index].values.reshape(is_undefined.shape)
        graph = min(actuator.head or 0, max(len(leaves) - 1, 0))
        if actuator.choices:
            groups = steps.leaves_taken(trace) if leaves else steps.choices_taken(actuator)
            # Under a mask too a leaf has one colour, whichever of its actions it takes.
            cells = leaves[graph] if leaves else values.astype(int)
            done = groups.of_steps[graph, dots]
            painted = np.array([to_rgb(tint(colour)) for colour in groups.colours])[cells]
            plane.paint(axes, np.where(is_undefined[..., None], 1.0, painted))
            axes.scatter(xs, ys, c=np.array(groups.colours)[done], s=7, alpha=0.8, linewidths=0)
            legend = groups._replace(of_steps=np.append(done, cells)).legend()
            style.add_legend(axes if len(shown) > 1 else ax, axes, *legend, beside=True)
        else:
            scale = _colour_scale(schema.actions.outputs[index], np.append(values, actuator.values))
            drawn = plane.paint(axes, np.ma.masked_where(is_undefined, values), **scale)
            figure.colorbar(drawn, cax=axes.inset_axes((1.02, 0, 0.035, 1)))
            axes.scatter(xs, ys, c=actuator.values[dots], s=7, edgecolors=INK, lw=0.15, **scale)
        if leaves:
            plane.paint(axes, _borders(leaves[graph])).set_interpolation("antialiased")
        plane.label(axes)
        axes.set_title(style.wrapped(actuator.label, 50))
    style.add_note(ax, figure, plane.note())
    return figure


class _Plane:
    """A grid over two features or signals. The others are held at their medians, or `at` these."""

    def __init__(self, trace: Trace, x: str | None, y: str | None, at: Mapping[str, Any]) -> None:
        self._trace, self._schema, self._sources = trace, trace.schema, steps.sources(trace)
        self._places = self._choose(x, y, given := steps.places_of(at, self._sources))
        self._observed = steps.source_values(trace)
        is_known = np.isfinite(self._observed[:, self._places]).all(axis=1)
        self._is_shown = is_known & ~steps.is_faulty(trace)
        if not self._is_shown.any():
            raise UnsupportedError("An input was faulty at every step, so no state can be mapped.")
        visited = self._observed[self._is_shown].T
        known = [np.sort(values[np.isfinite(values)]) for values in visited]
        # The lower median, so that a flag stays 0 or 1.
        self._held = np.array([one[(len(one) - 1) // 2] if len(one) else np.nan for one in known])
        for place, value in zip(given, at.values(), strict=True):
            self._held[place] = self._schema.sources[place].parse(value)
        # The signals that a state does not decide: they are given, or have a memory.
        self._fixed = remembering(self._schema).union(given, self._places)
        self._spans = [self._span(place, known[place]) for place in self._places]

    def _choose(self, x: str | None, y: str | None, given: list[int]) -> list[int]:
        """The features named, or else those with most influence, numbers before flags."""
        named = steps.places_of([name for name in (x, y) if name is not None], self._sources)
        if len(set(named)) < len(named):
            raise InputError(f"x and y are both '{x}'. Name two different features.")
        sources, ranked = self._schema.sources, steps.by_influence(self._trace)
        is_lost = [np.isnan(series.values).all() for series in self._sources]
        spare = [p for p in ranked if p not in named and not sources[p].excluded]
        spare.sort(
            key=lambda place: (is_lost[place], place in given, not sources[place].is_numeric)
        )
        if len(named) + len(spare) < 2:
            raise UnsupportedError("Decision regions need two features, but this policy reads one.")
        pair = (named + spare)[:2] if named else sorted(spare[:2])
        return pair[::-1] if x is None and y is not None else pair

    def _span(self, place: int, visited: Floats) -> tuple[float, float]:
        feature = self._schema.sources[place]
        low, high = (visited.min(), visited.max()) if feature.is_numeric else feature.bounds
        margin = (0.1 * (high - low) if feature.kind == "number" else 0) or 0.5
        return low - margin, high + margin

    def _rows(self, cells: int) -> Iterator[Floats]:
        """The sources of a row of cells at a time, since a grid of one-hot columns may be huge."""
        shares, rows = (np.arange(cells) + 0.5) / cells, np.tile(self._held, (cells, 1))
        across, up = (
            (np.asarray if self._is_number(place) else np.round)(low + shares * (high - low))
            for place, (low, high) in zip(self._places, self._spans, strict=True)
        )
        for height in up:
            rows[:, self._places[0]], rows[:, self._places[1]] = across, height
            yield rows

    def _is_number(self, place: int) -> bool:
        return self._schema.sources[place].kind == "number"

    def follow(self, policy: TreePolicy) -> tuple[Any, list[Ints], Any]:
        """For each cell its action, its leaf in each graph, and whether a signal has no value."""
        schema, first, masks = self._schema, len(self._schema.features), self._masks(RESOLUTION)
        trees = [
            Expression("input", index=place) if place in self._fixed else tree
            for place, tree in enumerate(schema.expressions, first)
        ]
        signals = lower([one.name for one in schema.signals], trees, schema.sources).on_arrays
        # An input that was lost throughout is one that no rule reads, so any value serves.
        stand_ins = [np.clip(0, *feature.bounds) for feature in schema.features]
        actions, leaves, is_undefined = [], [], []
        for rows in self._rows(RESOLUTION):
            with np.errstate(all="ignore"):
                signals.add_values(places := list(rows.T))
            computed = [np.broadcast_to(places[k], len(rows)) for k in signals.signal_places]
            inputs = np.where(np.isnan(rows[:, :first]), stand_ins, rows[:, :first])
            x = np.column_stack([schema.feature_columns(inputs), *computed])
            is_undefined.append(~np.isfinite(x[:, policy.read_columns]).all(axis=1))
            x[~np.isfinite(x)] = 0
            actions.append(schema.actions.as_rows(policy.decide_batch(x, masks)))
            leaves.append(steps.leaves_at(policy, x))
        return np.concatenate(actions), list(np.stack(leaves, axis=1)), np.array(is_undefined)

    def ask(self, controller: Controller | None) -> tuple[Any, list[Ints], Any]:
        """As `follow`, for a controller without leaves. Each cell is an episode's first step."""
        assert controller is not None
        schema, actions, masks = self._schema, [], self._masks(1)
        for row in (row for rows in self._rows(COARSE_RESOLUTION) for row in rows):
            controller.reset()
            observation = schema.unflatten(row[: len(schema.features)])
            action = controller.act(observation, *(() if masks is None else masks))
            actions.append(schema.actions.as_rows(action))
        return np.concatenate(actions), [], np.zeros((COARSE_RESOLUTION, COARSE_RESOLUTION), bool)

    def _masks(self, count: int) -> Any:
        masks = self._trace.masks
        return None if masks is None else np.ones((count, masks.shape[1]), dtype=bool)

    def dots(self) -> tuple[Ints, Floats, Floats]:
        """Some steps, and where they stand. Whole numbers are spread, or they would hide others."""
        rng = np.random.default_rng(0)
        dots = rng.permutation(np.flatnonzero(self._is_shown))[:MAX_DOTS]
        spreads = np.array([0 if self._is_number(place) else 0.3 for place in self._places])
        shifts = spreads * rng.uniform(-1, 1, (len(dots), 2))
        xs, ys = (self._observed[dots][:, self._places] + shifts).T
        return dots, xs, ys

    def paint(self, axes: Axes, cells: Any, **options: Any) -> AxesImage:
        options |= {"origin": "lower", "aspect": "auto", "interpolation": "nearest"}
        return axes.imshow(cells, extent=(*self._spans[0], *self._spans[1]), **options)

    def label(self, axes: Axes) -> None:
        axes.set(xlim=self._spans[0], ylim=self._spans[1])
        for axis, place in zip((axes.xaxis, axes.yaxis), self._places, strict=True):
            axis.set_label_text(self._sources[place].label)
            if 0 < len(names := self._sources[place].choices) <= MAX_CATEGORY_TICKS:
                axis.set_ticks(self._schema.sources[place].start + np.arange(len(names)), names)

    def note(self) -> str:
        """Says what the slice holds still."""
        schema, policy = self._schema, self._trace.policy
        features = range(len(schema.features))
        read = schema.sources_read(policy.read_columns, self._fixed) if policy else features
        held = (place for place in read if place in features or place in self._fixed)
        others = [
            schema.sources[place].given(self._held[place], "{:.3g}".format)
            for place in sorted(set(held) - set(self._places))
        ]
        others += ["an episode's first step"] * (policy is None)
        others += ["a mask that allows every action"] * (self._trace.masks is not None)
        if not others:
            return "Nothing else is read, so the map is exact. A dot is a visited state."
        named = ", ".join(others[:MAX_NAMED]) + ", …" * (len(others) > MAX_NAMED)
        return (
            f"The background is the slice at {named}. A dot is a visited state, in the colour of "
            "what was done there, which may differ from the slice."
        )


def _colour_scale(output: Output, seen: Floats) -> dict[str, Any]:
    """Over the actuator's bounds, so that a teacher's map and its student's can be compared."""
    bounds = output.low, output.high
    low, high = np.where(np.isfinite(bounds), bounds, (seen.min(), seen.max()))
    if low < 0 < high:
        return {"cmap": "coolwarm", "norm": Normalize(-max(-low, high), max(-low, high))}
    return {"cmap": "YlGnBu", "norm": Normalize(low, high)}


def _borders(leaves: Ints) -> Floats:
    """An image that is clear except where two leaves meet."""
    changes = [np.diff(leaves, axis=a, prepend=leaves.take([0], axis=a)) != 0 for a in (0, 1)]
    return np.dstack([np.full((*leaves.shape, 3), to_rgb(INK)), changes[0] | changes[1]])
