"""Why a whole policy works: each part's effect, and the return that is lost without it."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from treepolicy.errors import EnvError, InputError
from treepolicy.exporters.captions import printable
from treepolicy.phrasing import counted
from treepolicy.policy import Floats, TreePolicy
from treepolicy.policy.effects import TermEffect, column_importances, term_effects
from treepolicy.policy.printing.subgraphs import subgraphs
from treepolicy.printing import Cell, TextTable
from treepolicy.privacy import redact
from treepolicy.progress import progress
from treepolicy.rollouts.episodes import STEPS
from treepolicy.rollouts.evaluator import Evaluator
from treepolicy.rollouts.statistics import Estimate
from treepolicy.rollouts.trace import Trace
from treepolicy.views import style
from treepolicy.views.pages import tables_html
from treepolicy.views.steps import is_faulty, source_values
from treepolicy.views.style import shortened

if TYPE_CHECKING:
    import pandas as pd

Kind = Literal["terms", "features", "splits"]

# Of each kind, only so many are played, printed and plotted: those that weigh most.
MAX_PLAYED, MAX_PLOTTED = 64, 36

_MEANING = (
    "Effect: the size of a weight times its feature's standard deviation on the steps that reach "
    "it.\nReturn lost: with that part held at its mean there; * marks an interval that excludes 0."
)


@dataclass(frozen=True)
class Effect:
    """Of a term, a feature or a split. `reach` is the share of the steps that come to its node.

    A split's effect is the spread of its sum, and a feature's is that of its terms, each times
    its reach. `importance` is a feature's share of the effects in the nodes that the steps pass.
    `return_lost` is None if it was not measured, and then `problem` says why.
    """

    label: str
    effect: float
    node: int | None = None
    feature: str | None = None
    action: str | None = None
    weight: float | None = None
    reach: float | None = None
    importance: float | None = None
    return_lost: Estimate | None = None
    problem: str | None = f"Only the {MAX_PLAYED} that weigh most are played."

    def to_dict(self) -> dict[str, Any]:
        lost = self.return_lost.to_dict() if self.return_lost else {}
        known = {name: value for name, value in vars(self).items() if value is not None}
        return known | {"return_lost": lost.get("mean"), "interval": lost.get("interval")}


@dataclass(frozen=True, eq=False, repr=False)
class Effects:
    """Each list starts with what weighs most. `is_paired` if a seed fixes an episode."""

    env: str
    seeds: list[int]
    returns: Floats
    is_paired: bool
    terms: list[Effect]
    features: list[Effect]
    splits: list[Effect]

    def to_dict(self) -> dict[str, Any]:
        return {
            "env": self.env,
            "episodes": len(self.seeds),
            "first_seed": self.seeds[0],
            "mean_return": float(self.returns.mean()),
            "paired": self.is_paired,
            **{kind: [one.to_dict() for one in self._of(kind)] for kind in _COLUMNS},
        }

    def to_frame(self, of: Kind = "terms") -> "pd.DataFrame":
        """A row for each of the terms, the features or the splits."""
        import pandas as pd

        return pd.DataFrame([one.to_dict() for one in self._of(of)])

    def tables(self) -> list[TextTable]:
        tables = []
        for kind, columns in _COLUMNS.items():
            listed = self._of(kind)
            title = kind.capitalize()
            if len(listed) > MAX_PLAYED:
                title += f": the {MAX_PLAYED} of {len(listed):,} that weigh most"
            shown = sorted(listed[:MAX_PLAYED], key=lambda one: one.node or 0)
            rows = [[*(Cell(text(one)) for text in columns.values()), _lost(one)] for one in shown]
            tables += [TextTable(title, [*columns, "return lost"], rows)] * bool(rows)
        return tables

    @style.plot
    def plot(self, of: Kind = "terms", *, ax: style.AxesLike = None) -> Figure:
        """Each effect as a bar, beside the return lost with its interval."""
        shown = sorted(self._of(of)[:MAX_PLOTTED], key=lambda one: one.node or 0)
        if not shown:
            raise InputError(f"The policy has no {of} to plot.")
        figure, (left, right) = style.panels(ax, 2, 2, (9.0, 1.5 + 0.24 * len(shown)))
        colours = [f"C{one.node or 0}" for one in shown]
        sizes = [one.effect if one.importance is None else one.importance for one in shown]
        left.barh(range(len(shown)), sizes, height=0.7, color=colours)
        for row, (one, colour) in enumerate(zip(shown, colours, strict=True)):
            if lost := one.return_lost:
                right.plot([lost.low, lost.high], [row, row], color=colour, alpha=0.5, linewidth=3)
                right.plot(lost.mean, row, "o", color=colour, markersize=4.5)
        right.axvline(0, color=style.ink(), linewidth=0.8)
        has_nodes = len({one.node for one in shown}) > 1
        labels = [f"node {one.node}: " * has_nodes + shortened(one.label, 56) for one in shown]
        style.name_rows(left, labels)
        style.name_rows(right, [""] * len(labels))
        left.set_xlabel("importance" if of == "features" else "effect")
        right.set_xlabel("return lost when held at its mean")
        style.add_note(ax, figure, self._heading())
        return figure

    def __repr__(self) -> str:
        blocks = [self._heading(), *map(str, self.tables())]
        return "\n\n".join([*blocks, _MEANING if self.terms else "It has no terms."])

    def _repr_html_(self) -> str:
        return tables_html(self.tables(), notes=[self._heading(), *_MEANING.splitlines()])

    def _of(self, kind: str) -> list[Effect]:
        if kind not in _COLUMNS:
            raise InputError(f"There are no '{kind}'. Choose from: {', '.join(_COLUMNS)}.")
        return list(getattr(self, kind))

    def _heading(self) -> str:
        played = f"{counted(len(self.seeds), 'episode')} of {self.env} from seed {self.seeds[0]}"
        pairing = "paired" if self.is_paired else "not paired, since a seed does not fix an episode"
        mean = Estimate.of(self.returns).in_words()
        return f"Return {mean} over {played}. Losses have 95% intervals, and are {pairing}."


_Columns = dict[str, Callable[[Effect], str]]
_AT_A_NODE: _Columns = {
    "node": lambda one: str(one.node),
    "steps": lambda one: f"{one.reach:.0%}" if not 0 < (one.reach or 0) < 0.01 else "<1%",
    "effect": lambda one: f"{one.effect:.3g}",
}
_COLUMNS: dict[str, _Columns] = {
    "terms": {"term": lambda one: printable(one.label), **_AT_A_NODE},
    "features": {
        "feature": lambda one: printable(one.label),
        "importance": lambda one: f"{one.importance:.0%}",
    },
    "splits": {"split": lambda one: shortened(printable(one.label), 72), **_AT_A_NODE},
}


def _lost(effect: Effect) -> Cell:
    if (lost := effect.return_lost) is None:
        return Cell("not measured", shortened(effect.problem or "", 60))
    mean, interval = lost.texts()
    return Cell(mean, interval + " *" * lost.excludes_zero, lost.excludes_zero)


class _Part(NamedTuple):
    """What is held: its `terms`, and the feature in the place `source` if signals read it."""

    effect: Effect
    rank: float
    terms: Sequence[TermEffect]
    source: int | None = None


def measure_effects(
    policy: TreePolicy, evaluator: Evaluator, seeds: list[int], *, quiet: bool = False
) -> Effects:
    """Plays the policy, and then once more for each part, with that part held at its mean."""
    trace = Trace.of(evaluator.play(policy, seeds, STEPS), policy.schema, policy)
    returns, x = trace.episodes.returns, trace.x[~is_faulty(trace)]
    terms = term_effects(policy, x)
    kinds = [
        sorted(parts, key=lambda part: -part.rank)
        for parts in (_terms(policy, terms), _features(policy, terms, x), _splits(policy, terms, x))
    ]
    # A term that is all of its split or its feature gives the same policy, which plays once.
    played = {policy: evaluator.play(policy, seeds).returns}
    is_paired = bool(np.allclose(played[policy], returns, rtol=1e-9, atol=0))

    def measured(part: _Part) -> Effect:
        try:
            held = _held(policy, part, trace)
            if held not in played:
                played[held] = evaluator.play(held, seeds).returns
        except (EnvError, InputError) as error:  # Such as a division by a mean of zero.
            return dataclasses.replace(part.effect, problem=str(error))
        lost = Estimate.of_difference(returns, played[held], paired=is_paired)
        return dataclasses.replace(part.effect, return_lost=lost, problem=None)

    found = [[part.effect for part in parts] for parts in kinds]
    todo = [(k, place) for k, parts in enumerate(kinds) for place in range(len(parts))[:MAX_PLAYED]]
    with progress("Explaining", len(todo), quiet=quiet) as advance:
        for done, (kind, place) in enumerate(todo, 1):
            found[kind][place] = measured(kinds[kind][place])
            advance(done)
    return Effects(redact(evaluator.task.environment.name), seeds, returns, is_paired, *found)


def _terms(policy: TreePolicy, terms: list[TermEffect]) -> Iterator[_Part]:
    parts = subgraphs(policy)
    for term in terms:
        part, weight, action = parts[term.graph], term.weight, None
        if term.output is None:
            weight *= part.formatter.sign(term.node)  # As its question reads.
        else:
            action = part.policy.schema.actions.output_names[term.output]
        label = f"{action}: " * bool(action) + part.formatter.term(term.column, weight)
        node, name = part.first_node + term.node, policy.schema.columns[term.column].name
        effect = Effect(label, term.effect, node, name, action, weight, term.reach)
        yield _Part(effect, term.reach * term.effect, [term])


def _features(policy: TreePolicy, terms: list[TermEffect], x: Floats) -> Iterator[_Part]:
    """Those that the rules read, signals among them, and those that such signals read."""
    schema, first = policy.schema, len(policy.schema.features)
    signals = schema.signals_read(policy.read_columns)
    in_signals = {source for k in signals for source in schema.operands[first + k]}
    own: dict[int, list[TermEffect]] = defaultdict(list, {s: [] for s in sorted(in_signals)})
    for term in terms:
        own[schema.columns[term.column].source].append(term)
    sources = [column.source for column in schema.columns]
    importances = np.bincount(sources, column_importances(policy, x))
    for source, its in own.items():
        name, importance = schema.sources[source].name, importances.item(source) if its else 0.0
        label = name + (" (also in signals)" if its else " (in signals)") * (source in in_signals)
        total = sum(term.reach * term.effect for term in its)
        effect = Effect(label, total, feature=name, importance=importance)
        yield _Part(effect, importance, its, source if source in in_signals else None)


def _splits(policy: TreePolicy, terms: list[TermEffect], x: Floats) -> Iterator[_Part]:
    own = defaultdict(list)
    for term in terms:
        own[term.graph, term.node].append(term)
    for place, part in enumerate(subgraphs(policy)):
        formatter, rows = part.formatter, part.graph.rows_at_nodes(x)
        for split, weights in enumerate(part.graph.weights):
            sums = x[np.ix_(rows[split], weights != 0)] @ weights[weights != 0]
            spread, reach = float(sums.std()) if sums.size else 0.0, own[place, split][0].reach
            effect = Effect(formatter.question(split), spread, part.first_node + split, reach=reach)
            yield _Part(effect, reach, own[place, split])


def _held(policy: TreePolicy, part: _Part, trace: Trace) -> TreePolicy:
    """The policy in which each of the part's terms is the constant that it is on average."""
    graphs = []
    for place, graph in enumerate(policy.graphs):
        arrays = graph.weights, graph.thresholds, graph.leaf_weights, graph.leaf_biases
        weights, thresholds, leaf_weights, biases = (np.array(one, float) for one in arrays)
        for term in (term for term in part.terms if term.graph == place and term.effect):
            if term.output is None:
                weights[term.node, term.column] = 0
                thresholds[term.node] -= term.weight * term.mean
            else:
                leaf = term.node - graph.n_splits
                leaf_weights[leaf, term.output, term.column] = 0
                biases[leaf, term.output] += term.weight * term.mean
        changed = graph.with_leaf_coefficients(leaf_weights, biases)
        graphs.append(changed.replace(weights=weights, thresholds=thresholds))
    held = policy.with_graphs(graphs)
    return held if part.source is None else _with_source_held(held, part.source, trace)


def _with_source_held(policy: TreePolicy, source: int, trace: Trace) -> TreePolicy:
    """Signals see the mean over all steps: of a feature through a clamp, which comes first."""
    schema, feature = policy.schema, policy.schema.sources[source]
    if feature.categories or feature.digit_of:
        raise InputError("A signal reads this category or digit, which has no mean.")
    mean = float(np.nanmean(source_values(trace)[~is_faulty(trace), source]))
    features, signals = list(schema.features), list(schema.signals)
    if (signal := source - len(features)) < 0:
        features[source] = dataclasses.replace(feature, clamp=(mean, mean))
    else:
        signals[signal] = dataclasses.replace(signals[signal], expression=repr(mean))
    held = dataclasses.replace(schema, features=tuple(features), signals=tuple(signals))
    return dataclasses.replace(policy, schema=held)
