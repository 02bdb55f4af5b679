"""Why a policy takes its action for one observation: the path, term by term."""

import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from treepolicy.errors import InputError
from treepolicy.graph import TreePolicy
from treepolicy.graph.arrays import Terms
from treepolicy.graph.rules import NodeFormatter, format_number

_DIGITS = 6


@dataclass(frozen=True)
class Term:
    """`contribution` is `weight * value`, and `share` its part of all the terms' magnitudes."""

    feature: str
    value: float
    weight: float
    contribution: float
    share: float


@dataclass(frozen=True)
class Step:
    """One split, as its question reads. `margin` is how far `value` is from `threshold`."""

    node: int
    question: str
    answer: bool
    value: float
    threshold: float
    margin: float
    terms: tuple[Term, ...]
    is_yes_or_no: bool


@dataclass(frozen=True)
class Output:
    """One continuous action. `value` is the equation's sum, before the output rule."""

    name: str
    equation: str
    terms: tuple[Term, ...]
    bias: float
    value: float
    action: float


@dataclass(frozen=True)
class Explanation:
    """`path` lists the nodes from the root to the leaf. `action` is what `act` returns."""

    observation: dict[str, float]
    steps: tuple[Step, ...]
    path: tuple[int, ...]
    leaf: int
    action: Any
    action_name: str | None
    outputs: tuple[Output, ...]
    notes: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"action": np.asarray(self.action).tolist()}

    def __str__(self) -> str:
        lines = []
        for number, step in enumerate(self.steps, 1):
            lines.append(f"{number}. {step.question}?  {'yes' if step.answer else 'no'}")
            if not step.is_yes_or_no:
                lines += [*_table(step.terms), f"    {_against_threshold(step)}"]
        for output in self.outputs:
            lines += [output.equation, *_table(output.terms)]
            if output.terms:
                lines.append(f"    the sum is {_short(output.value)}")
        actions = ", ".join(f"{output.name} = {_short(output.action)}" for output in self.outputs)
        lines.append(f"Action: {actions or f'{self.action_name} ({self.action})'}")
        return "\n".join([*lines, *self.notes])

    __repr__ = __str__


def explain(policy: TreePolicy, observation: Any) -> Explanation:
    graph, schema = policy.graph, policy.schema
    x, inputs = schema.encode(observation), schema.flatten(observation).tolist()
    passed: list[tuple[int, float]] = []
    leaf = graph.leaf_of(x, passed)
    action = policy.act(observation)
    formatter = NodeFormatter(policy, _DIGITS)
    return Explanation(
        observation={f.name: value for f, value in zip(schema.features, inputs, strict=True)},
        steps=tuple(_step(formatter, split, total, x) for split, total in passed),
        path=(*(split for split, _ in passed), graph.n_splits + leaf),
        leaf=leaf,
        action=action,
        action_name=graph.leaves.action_name(leaf, schema.actions),
        outputs=_outputs(formatter, leaf, x, np.ravel(action).tolist()),
        notes=_notes(policy, inputs),
    )


def _step(formatter: NodeFormatter, split: int, total: float, x: list[float]) -> Step:
    terms, threshold, _, _ = formatter.policy.graph.splits[split]
    sign = formatter.sign(split)
    return Step(
        node=split,
        question=formatter.question(split),
        answer=total > threshold,
        value=sign * total,
        threshold=sign * threshold,
        margin=abs(total - threshold),
        terms=_terms(formatter, tuple((column, sign * weight) for column, weight in terms), x),
        is_yes_or_no=formatter.is_yes_or_no(split),
    )


def _outputs(
    formatter: NodeFormatter, leaf: int, x: list[float], taken: list[float]
) -> tuple[Output, ...]:
    leaves, names = formatter.policy.graph.leaves, formatter.policy.schema.actions.names
    sums = np.ravel(leaves.output(leaf, x)).tolist()
    # There is a row for each equation, so a class leaf has none.
    rows = zip(names, formatter.leaf(leaf), leaves.equations[leaf], sums, taken, strict=False)
    return tuple(
        Output(name, equation, _terms(formatter, terms, x), bias, value, action)
        for name, equation, (terms, bias), value, action in rows
    )


def _terms(formatter: NodeFormatter, terms: Terms, x: list[float]) -> tuple[Term, ...]:
    magnitude = sum(abs(weight * x[column]) for column, weight in terms) or 1.0
    if not math.isfinite(magnitude):
        raise InputError("The observation is so large that a sum overflows. Check its values.")
    return tuple(
        Term(formatter.column(c), x[c], weight, weight * x[c], abs(weight * x[c]) / magnitude)
        for c, weight in terms
    )


def _notes(policy: TreePolicy, inputs: list[float]) -> tuple[str, ...]:
    notes = []
    for feature, value in zip(policy.schema.features, inputs, strict=True):
        low, high = feature.bounds
        if not low <= value <= high:
            notes.append(f"{feature.name} is outside its bounds, {_short(low)} to {_short(high)}.")
        low, high = feature.clamp or (value, value)
        if not low <= value <= high:
            notes.append(f"{feature.name} is clamped to {_short(min(max(value, low), high))}.")
    return tuple(notes)


def _against_threshold(step: Step) -> str:
    subject = "the sum" if len(step.terms) > 1 else "that"
    if step.margin == 0:
        return f"{subject} is exactly {_short(step.threshold)}, and a tie means no: margin 0"
    side = "above" if step.value > step.threshold else "below"
    # Enough digits to tell the two apart.
    apart = (d for d in range(_DIGITS, 17) if f"{step.value:.{d}g}" != f"{step.threshold:.{d}g}")
    digits = next(apart, 17)
    value, threshold = (format_number(one, digits) for one in (step.value, step.threshold))
    margin = _short(step.margin)
    return f"{subject} is {value}, {side} {threshold}: margin {margin}"


def _table(terms: tuple[Term, ...]) -> list[str]:
    rows = [
        (t.feature, _short(t.value), _short(t.weight), _short(t.contribution), f"{t.share:.0%}")
        for t in terms
    ]
    widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
    padded = (map("{:{}{}}".format, row, "<><>>", widths) for row in rows)
    return ["    {}  {} * {} = {}  {}".format(*cells) for cells in padded]


def _short(value: float) -> str:
    return format_number(value, _DIGITS)
