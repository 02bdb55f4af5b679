"""Writes the lines above the rules: the environment, the inputs, the actions, the
requirements and the signals.
"""

import itertools
import json
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from treepolicy.language import Source, with_commas, wrap
from treepolicy.language.literals import (
    format_bound,
    format_label,
    format_name,
    format_number,
    quote,
)
from treepolicy.policy.features import Feature
from treepolicy.policy.heads import ActionPart, Actions
from treepolicy.policy.heads.base import Output
from treepolicy.policy.notes import as_comments
from treepolicy.policy.observation import Part
from treepolicy.policy.provenance import Provenance
from treepolicy.policy.signals import Signal

if TYPE_CHECKING:
    from treepolicy.policy.tree_policy import TreePolicy

WIDTH = 100
INDENT = "    "

# In pieces, between which a line may break.
Statement = list[str]


def format_header(policy: "TreePolicy") -> list[str]:
    return [line for pieces in _declarations(policy) for line in wrap(pieces, WIDTH, later=INDENT)]


def format_requirements(policy: "TreePolicy") -> list[str]:
    """With its fallback."""
    lines = [" ".join(line.splitlines()) for line in policy.provenance.requirements]
    if policy.fallback is None:
        return lines
    values = []
    for output, value in zip(policy.schema.actions.outputs, policy.fallback, strict=True):
        names = {choice: format_name(name) for name, choice in output.choices.items()}
        # The cast to the action's type makes 0.3f of 0.3 again.
        number = (
            format_bound(value)
            if getattr(output.head, "dtype", "") == "float32"
            else format_number(value)
        )
        name = (
            "action"
            if output.name == "action" and not policy.fallback[1:]
            else format_name(output.name)
        )
        values.append(f"{name} = {names[int(value)] if names else number.removesuffix('f')}")
    return [*lines, f"fallback {', '.join(values)}"]


def format_signals(signals: Iterable[Signal]) -> list[str]:
    lines = []
    for signal in signals:
        lines += as_comments(signal.note, "") + wrap(_signal(signal), WIDTH, later=INDENT)
    return lines


def _declarations(policy: "TreePolicy") -> Iterator[Statement]:
    schema, actions = policy.schema, policy.schema.actions
    if policy.provenance.env is not None:
        yield [" ".join(_environment(policy.provenance.redacted()))]
    if schema.step_seconds is not None:
        yield [f"step {format_number(schema.step_seconds)} seconds"]
    if schema.container != "array" or schema.parts != (Part((len(schema.entries),)),):
        parts = [_key(part) + _shape(part.shape) for part in schema.parts]
        yield _listed(f"observation {schema.container} ", parts)
    dtype, *others = {feature.dtype for feature in schema.features}
    yield from (_input(feature, with_dtype=bool(others)) for feature in schema.features)
    if dtype and not others:
        yield [f"inputs as {dtype}"]
    if actions.can_be_masked and actions.outputs[0].name == "action":
        yield _listed("actions ", _labels(actions.outputs[0]))
        return
    has_terms = np.concatenate([graph.leaf_weights.any(axis=(0, 2)) for graph in policy.graphs])
    for head, at in zip(actions.heads, actions.slices, strict=True):
        yield from (_output(output, shows_rule=any(has_terms[at])) for output in head.outputs)
    if actions.is_composite:
        yield _listed(f"outputs {actions.container} ", list(_action_parts(actions)))
    elif (shape := getattr(actions, "shape", None)) is not None:
        yield [f"outputs shaped {_shape(shape)}"]


def _signal(signal: Signal) -> Statement:
    text, unit = signal.expression, f" in {quote(signal.unit)}" if signal.unit else ""
    (parsed,) = Source(text, signal.name).statements()
    breaks = [
        t.start for t in parsed.tokens if t.matches("+", "-", "and", "or") and text[t.end] == " "
    ]
    first, *rest = (text[a:b].rstrip() for a, b in itertools.pairwise([0, *breaks, None]))
    return [f"signal {format_name(signal.name)}{unit} = {first}", *rest]


def _environment(provenance: Provenance) -> Iterator[str]:
    yield f"environment {quote(str(provenance.env))}"
    if provenance.env_kwargs is None:
        yield "with unknown"
    elif provenance.env_kwargs:
        yield f"with {json.dumps(provenance.env_kwargs)}"
    if provenance.max_episode_steps is not None:
        yield f"for {provenance.max_episode_steps} steps"
    if provenance.gym_packages:
        yield "using " + ", ".join(map(quote, provenance.gym_packages))
    if provenance.env_wrapper:
        entries = provenance.env_wrapper
        yield "wrapped " + ", ".join(
            quote(e) if isinstance(e, str) else json.dumps(e) for e in entries
        )
    if provenance.frame_stack:
        yield f"stacking {provenance.frame_stack} frames"


def _key(part: Part | ActionPart) -> str:
    if part.key is None:
        return ""
    return f"{quote(part.key) if isinstance(part.key, str) else part.key} "


def _input(feature: Feature, *, with_dtype: bool) -> Statement:
    words = [f"input {format_name(feature.name)}"]
    if feature.unit:
        words.append(f"in {quote(feature.unit)}")
    if feature.kind in ("integer", "flag"):
        words.append(f"as {feature.kind}")
    if with_dtype and feature.dtype:
        words.append(f"as {feature.dtype}")
    words += _range(feature.low, feature.high)
    if feature.clamp:
        words.append("clamped {} to {}".format(*map(format_bound, feature.clamp)))
    if feature.excluded:
        words.append("excluded")
    if feature.inferred:
        words.append("inferred")
    if feature.digit_of is not None:
        words.append(f"digit of {format_name(feature.digit_of)}")
    values = range(feature.start, feature.start + len(feature.categories))
    if feature.categories and feature.categories == tuple(map(str, values)):
        return [" ".join([*words, f"as category {values[0]} to {values[-1]}"])]
    if feature.start:
        words.append(f"starting at {feature.start}")
    if not feature.categories:
        return [" ".join(words)]
    labels = [format_label(label) for label in feature.categories]
    return _listed(" ".join([*words, "as category ("]), labels, ")")


def _labels(output: Output) -> list[str]:
    is_counted = list(output.choices.values()) == list(range(len(output.choices)))
    return [
        format_name(name) + ("" if is_counted else f" = {value}")
        for name, value in output.choices.items()
    ]


def _action_parts(actions: Actions) -> Iterator[str]:
    boxes = (head for head in actions.heads if not head.choices)
    for part in actions.parts:
        shape = part.shape
        if part.space == "box":
            box = next(boxes)
            shape = (box.size,) if (own := getattr(box, "shape", None)) is None else own
        yield _key(part) + part.space + ("" if part.space == "discrete" else f" {_shape(shape)}")


def _output(output: Output, *, shows_rule: bool) -> Statement:
    """`shows_rule` says that an equation of its head will."""
    words = [f"output {format_name(output.name)}"]
    if output.choices:
        return _listed(f"{words[0]} as choice (", _labels(output), ")")
    if (units := output.head.units) and (output.unit or not any(units)):
        words.append(f"in {quote(output.unit)}")
    words += _range(output.low, output.high)
    if output.rule == "identity" and np.isfinite(output.head.bounds).any():
        words.append("unclipped")
    if output.rule == "tanh" and not shows_rule:
        words.append("squashed")
    if (dtype := getattr(output.head, "dtype", "")) != "float64":
        words.append(f"as {dtype}")
    return [" ".join(words)]


def _range(low: float | None, high: float | None) -> list[str]:
    ends = (("from", low), ("to", high))
    return [
        f"{word} {format_bound(end)}" for word, end in ends if end is not None and np.isfinite(end)
    ]


def _shape(shape: tuple[int, ...]) -> str:
    return f"({', '.join(map(str, shape))})"


def _listed(before: str, items: list[str], after: str = "") -> Statement:
    first, *rest = with_commas([*items[:-1], items[-1] + after])
    return [before + first, *rest]
