"""Why a policy takes its action for one observation: the path, term by term."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from treepolicy.errors import InputError
from treepolicy.language import format_number
from treepolicy.language.literals import format_apart
from treepolicy.policy import TreePolicy
from treepolicy.policy.arrays import Terms, plain
from treepolicy.policy.faults import Status
from treepolicy.policy.leaves import full_order
from treepolicy.policy.printing.subgraphs import Subgraph, subgraphs
from treepolicy.printing import text_table
from treepolicy.verification.proofs.explanation_inputs import StepInput, remembering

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
class Decision:
    """One split, as its question reads. `margin` is how far `value` is from `threshold`.

    `head` names what its graph decides, where each head has its own.
    """

    node: int
    question: str
    answer: bool
    value: float
    threshold: float
    margin: float
    terms: tuple[Term, ...]
    is_yes_or_no: bool
    head: str = ""


@dataclass(frozen=True)
class Output:
    """One continuous action. `value` is the equation's sum, before the output rule."""

    name: str
    equation: str
    terms: tuple[Term, ...]
    bias: float
    value: float
    action: float
    head: str = ""


@dataclass(frozen=True)
class SignalValue:
    name: str
    expression: str
    value: float
    is_given: bool

    def __str__(self) -> str:
        origin = "as given" if self.is_given else f"from {self.expression}"
        return f"{self.name} = {_short(self.value)}, {origin}"


@dataclass(frozen=True)
class Explanation:
    """`path` lists the nodes from the root to the leaf. `action` is what `act` returns.

    Where each head has its own graph, `path` goes through one after another, and `leaf` is that of
    the first. Under a mask, `passed_over` names the actions that the leaf would rather have taken.
    `choices` has what each head with choices takes. If an input is faulty, no leaf is reached.
    """

    observation: dict[str, float]
    steps: tuple[Decision, ...]
    path: tuple[int, ...]
    leaf: int | None
    action: Any
    action_name: str | None
    outputs: tuple[Output, ...]
    notes: tuple[str, ...]
    description: str = ""
    signals: tuple[SignalValue, ...] = ()
    passed_over: tuple[str, ...] = ()
    choices: dict[str, str] = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        observation = {k: v if math.isfinite(v) else None for k, v in self.observation.items()}
        return asdict(self) | {"observation": observation, "action": plain(self.action)}

    def __str__(self) -> str:
        lines = list(map(str, self.signals))
        for head in dict.fromkeys(part.head for part in self.steps + self.outputs):
            own = self._lines(head)
            lines += [f"{head}:", *(f"    {line}" for line in own)] if head else own
        if self.passed_over:
            lines.append(f"Not allowed: {', '.join(self.passed_over)}")
        return "\n".join([*lines, f"Action: {self.description}", *self.notes])

    __repr__ = __str__

    def _lines(self, head: str) -> list[str]:
        lines = []
        for number, step in enumerate((step for step in self.steps if step.head == head), 1):
            lines.append(f"{number}. {step.question}?  {'yes' if step.answer else 'no'}")
            if not step.is_yes_or_no:
                lines += [*_table(step.terms), f"    {_against_threshold(step)}"]
        for output in (output for output in self.outputs if output.head == head):
            lines += [output.equation, *_table(output.terms)]
            if output.terms:
                lines.append(f"    the sum is {_short(output.value)}")
        if head in self.choices:
            lines.append(f"{head} = {self.choices[head]}")
        return lines


def explain_step(policy: TreePolicy, asked: StepInput) -> Explanation:
    schema, actions, outcome = policy.schema, policy.schema.actions, asked.played(policy)
    inputs, x = schema.flatten(asked.observation).tolist(), outcome.x
    observation = {f.name: value for f, value in zip(schema.features, inputs, strict=True)}
    if outcome.status == Status.FALLBACK:
        action, at = actions.from_row(outcome.action), outcome.faulty_input
        faulty = "A computed value" if at is None else schema.undecoded.features[at].name
        note = f"{faulty} is faulty, so no rule decides: this is the fallback, or a guard's action."
        description = actions.describe(action, _short)
        return Explanation(observation, (), (), None, action, None, (), (note,), description)
    action = policy.decide(x, asked.allowed(schema))
    taken = dict(zip(actions.output_names, actions.as_rows(action).ravel().tolist(), strict=True))

    steps: list[Decision] = []
    outputs: list[Output] = []
    path: list[int] = []
    leaves = []
    for part in subgraphs(policy, _DIGITS):
        leaves.append(leaf := part.graph.leaf_of(x, passed := list[tuple[int, float]]()))
        steps += [_step(part, split, total, x) for split, total in passed]
        outputs += _outputs(part, leaf, x, taken)
        path += [part.first_node + node for node in (*dict(passed), part.graph.n_splits + leaf)]
    description, name, passed_over = actions.describe(action, _short), None, []
    if actions.can_be_masked:
        name, description = description, f"{description} ({action})"
        order = full_order(policy.graph.leaves.preferences[leaves[0]], len(actions.names))
        passed_over = list(itertools.takewhile(name.__ne__, (actions.names[k] for k in order)))
    return Explanation(
        observation=observation,
        steps=tuple(steps),
        path=tuple(path),
        leaf=leaves[0],
        action=action,
        action_name=name,
        outputs=tuple(outputs),
        notes=tuple(_notes(policy, asked, inputs)),
        description=description,
        signals=_signals(policy, asked, x),
        passed_over=tuple(passed_over),
        choices={
            one.name: one.head.describe(taken[one.name], _short)
            for one in actions.outputs
            if one.choices
        },
    )


def _step(part: Subgraph, split: int, total: float, x: list[float]) -> Decision:
    formatter, threshold = part.formatter, part.graph.thresholds.item(split)
    terms, literal = formatter.as_read(split)
    return Decision(
        node=part.first_node + split,
        question=formatter.question(split),
        answer=total > threshold,
        value=formatter.sign(split) * total,
        threshold=literal,
        margin=abs(total - threshold),
        terms=_terms(part, terms, x),
        is_yes_or_no=formatter.is_yes_or_no(split),
        head=part.title,
    )


def _outputs(part: Subgraph, leaf: int, x: list[float], taken: dict[str, float]) -> list[Output]:
    """A choice has no equation, and so is none of them."""
    sums = np.ravel(part.graph.leaves.output(leaf, x)).tolist()
    rows = zip(part.answers(leaf), part.formatter.leaf(leaf), sums, strict=True)
    return [
        Output(name, equation, _terms(part, terms, x), bias, value, taken[name], part.title)
        for ((name, *_), choices, terms, bias), equation, value in rows
        if not choices
    ]


def _signals(policy: TreePolicy, asked: StepInput, x: list[float]) -> tuple[SignalValue, ...]:
    """Those that the rules read, and those that these are computed from."""
    schema, read = policy.schema, policy.schema.sources_read(policy.read_columns, asked.given)
    signals = zip(schema.signals, x[schema.n_feature_columns :], strict=True)
    return tuple(
        SignalValue(signal.name, signal.expression, value, place in asked.given)
        for place, (signal, value) in enumerate(signals, len(schema.features))
        if place in read
    )


def _terms(part: Subgraph, terms: Terms, x: list[float]) -> tuple[Term, ...]:
    magnitude = sum(abs(weight * x[column]) for column, weight in terms) or 1.0
    if not math.isfinite(magnitude):
        raise InputError("The observation is so large that a sum overflows. Check its values.")
    return tuple(
        Term(part.formatter.column(c), x[c], w, w * x[c], abs(w * x[c]) / magnitude)
        for c, w in terms
    )


def _notes(policy: TreePolicy, asked: StepInput, inputs: list[float]) -> Iterator[str]:
    """What lies outside its bounds or its clamp, and what was assumed."""
    schema = policy.schema
    for place, value in [*enumerate(inputs), *asked.given.items()]:
        feature = schema.sources[place]
        low, high = feature.bounds
        if not low <= value <= high:
            yield f"{feature.name} is outside its bounds, {_short(low)} to {_short(high)}."
        low, high = feature.clamp or (value, value)
        if not low <= value <= high:
            yield f"{feature.name} is clamped to {_short(min(max(value, low), high))}."
    computed = schema.sources_read(policy.read_columns, asked.given) - asked.given.keys()
    if not asked.past and computed & remembering(schema):
        yield (
            "This is an episode's first step, with nothing in memory. For a later one, give the "
            "earlier observations with --past, or a signal's value by its name."
        )
    if schema.masked and asked.mask is None:
        yield "Every action was taken to be allowed. Name those that are with --mask."


def _against_threshold(step: Decision) -> str:
    subject = "the sum" if len(step.terms) > 1 else "that"
    if step.margin == 0 or step.value == step.threshold:  # A float32 ties with its literal.
        return f"{subject} is exactly {_short(step.threshold)}, and a tie means no: margin 0"
    side = "above" if step.value > step.threshold else "below"
    value, threshold = format_apart(step.value, step.threshold, _DIGITS)
    return f"{subject} is {value}, {side} {threshold}: margin {_short(step.margin)}"


def _table(terms: tuple[Term, ...]) -> list[str]:
    def row(term: Term) -> tuple[str, ...]:
        value, weight, product = map(_short, (term.value, term.weight, term.contribution))
        return term.feature, f"{value} *", weight, "=", product, f"{term.share:.0%}"

    return [f"    {line}" for line in text_table(list(map(row, terms)), left=(0, 2)).splitlines()]


def _short(value: float) -> str:
    return format_number(value, _DIGITS)
