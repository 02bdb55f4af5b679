"""A trace as plots and pages show it: named quantities over its steps, and the leaves that acted.

A feature or a signal is known by its place in `Schema.sources`.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.patches import Patch
from numpy.typing import NDArray

from treepolicy.errors import InputError, UnsupportedError
from treepolicy.exporters import palette
from treepolicy.phrasing import did_you_mean
from treepolicy.policy import Floats, Ints, Schema, TreePolicy
from treepolicy.policy.effects import column_importances
from treepolicy.policy.names import with_unit
from treepolicy.policy.printing.subgraphs import subgraphs
from treepolicy.rollouts.trace import Trace

MAX_LEGEND = 12

# What a signal reads gets this share of its influence, so that the signal comes first.
_PASSED_ON = 0.5
_SHADES = (0.0, -0.4, 0.45, -0.65, 0.65)  # Above zero towards white, below towards black.


class Series(NamedTuple):
    """One quantity over the steps. The `values` of a flag, category or choice index `choices`.

    A signal has its `definition`. An actuator has its `head`, and under a mask what was `allowed`.
    """

    name: str
    values: Floats
    unit: str = ""
    choices: Sequence[str] = ()
    definition: str = ""
    head: int | None = None
    allowed: NDArray[np.bool_] | None = None

    @property
    def label(self) -> str:
        return with_unit(self.name, self.unit)


def source_values(trace: Trace) -> Floats:
    """For each step the features as they were observed, and then the signals."""
    return np.hstack([trace.inputs, trace.x[:, trace.schema.n_feature_columns :]])


def sources(trace: Trace) -> list[Series]:
    schema, found = trace.schema, []
    texts = [""] * len(schema.features) + [s.expression * s.needs_defining for s in schema.signals]
    for feature, values, text in zip(schema.sources, source_values(trace).T, texts, strict=True):
        choices = ("no", "yes") if feature.kind == "flag" else feature.categories
        found.append(Series(feature.name, values - feature.start, feature.unit, choices, text))
    return found


def actuators(schema: Schema, actions: Any, masks: Any = None) -> list[Series]:
    """Each output of a batch of actions."""
    rows = np.reshape(schema.actions.as_rows(actions), (-1, schema.actions.size))
    allowed, found = None if masks is None else schema.actions.allowed(masks), []
    for output, values in zip(schema.actions.outputs, rows.T, strict=True):
        if choices := list(output.choices):
            values = (values[:, None] == list(output.choices.values())).argmax(axis=1)
        head = schema.actions.heads.index(output.head)
        found.append(Series(output.name, 1.0 * values, output.unit, choices, "", head, allowed))
    return found


def places_of(wanted: Iterable[str], among: Sequence[Series], kind: str = "feature") -> list[int]:
    names = [one.name for one in among]
    for name in (wanted := list(wanted)):
        if name not in names:
            hint = did_you_mean(str(name), names) or f" The {kind}s are {', '.join(names)}."
            raise InputError(f"There is no {kind} '{name}'.{hint}")
    return list(map(names.index, wanted))


def is_faulty(trace: Trace) -> NDArray[np.bool_]:
    """For each step, whether a faulty input took the decision from the rules."""
    return np.zeros(len(trace.rewards), dtype=bool) if trace.faults is None else trace.faults >= 0


def by_influence(trace: Trace) -> list[int]:
    """All that rules or signals may read, what weighs most in the visited nodes first."""
    schema = trace.schema
    places = [column.source for column in schema.columns]
    influence = column_importances(trace.policy, trace.x) if trace.policy else [0] * len(places)
    totals, shown = np.bincount(places, influence, len(schema.sources)), set(places)
    for signal, read in reversed(schema.operands.items()):
        totals[list(read)] += _PASSED_ON * totals[signal]
        shown |= read
    return sorted(shown, key=lambda place: (-totals[place], place))


class Groups(NamedTuple):
    """What colours the steps: leaves, or else choices. `of_steps` is (graphs, steps)."""

    of_steps: Ints
    labels: list[str]
    colours: list[str]

    def legend(self) -> tuple[dict[str, Patch], str | None]:
        """The entries and the title that name the commonest."""
        counts = Counter(self.of_steps.ravel().tolist())
        shown = sorted(group for group, _ in counts.most_common(MAX_LEGEND))
        title = f"{len(shown)} most used of {len(counts)}" if len(shown) < len(counts) else None
        return {self.labels[group]: Patch(color=self.colours[group]) for group in shown}, title


def choices_taken(actuator: Series) -> Groups:
    colours = list(map(palette.colour, range(len(actuator.choices))))
    return Groups(actuator.values[None].astype(np.int64), list(actuator.choices), colours)


def leaves_taken(trace: Trace, plot: str = "its leaves") -> Groups:
    """A faulty step reaches no leaf. It has the number after the last, for the fallback.

    The colours are the picture's. Leaves that share one, having the same action, differ in shade.
    """
    if (policy := trace.policy) is None:
        raise UnsupportedError(
            f"Only a TreePolicy has leaves, so only its evaluation can plot {plot}."
        )
    labels = [
        f"leaf {part.first_leaf + leaf}{name and ': '}{name}"
        for part in subgraphs(policy)
        for leaf in range(part.graph.n_leaves)
        for name in [", ".join(part.choices(leaf)) or part.title]
    ]
    seen, shades = Counter[str](), []
    for colour in palette.leaf_colours(policy):
        shade = _SHADES[seen[colour] % len(_SHADES)]
        shades.append(palette.tint(colour, 1 - abs(shade), towards=float(shade > 0)))
        seen[colour] += 1
    reached = np.where(is_faulty(trace), len(labels), leaves_at(policy, trace.x))
    return Groups(reached, [*labels, "fallback"], [*shades, palette.GUARD])


def leaves_at(policy: TreePolicy, x: Floats) -> Ints:
    """The leaf that each row reaches in each graph, as (graphs, rows)."""
    firsts = np.cumsum([0, *(graph.n_leaves for graph in policy.graphs[:-1])])
    return np.asarray(firsts[:, None] + [graph.route(x) for graph in policy.graphs])
