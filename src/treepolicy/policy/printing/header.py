"""Writes the lines above the rules: the environment, the inputs, the actions, the
requirements and the signals.
"""

import itertools
import json
from collections.abc import Iterable, Iterator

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
from treepolicy.policy.tree_policy import TreePolicy

WIDTH = 100
INDENT = "    "

# In pieces, between which a line may break.
Statement = list[str]


def format_header(policy: TreePolicy) -> list[str]:
    return [line for pieces in _declarations(policy) for line in wrap(pieces, WIDTH, later=INDENT)]


def format_requirements(policy: TreePolicy) -> list[str]:
    """With its fallback."""
    lines = [" ".join(line.splitlines()) for line in policy.provenance.requirements]
    if policy.fallback is None:
        return lines
    values = []
    for output, value in zip(policy.schema.actions.outputs, policy.fallback, strict=True):
        names = {choice: format_name(name) for name, choice in output.choices.items()}
        write = format_bound if output.head.dtype == "float32" else format_number
        # The cast to the action's type makes 0.3f of 0.3 again.
        text = names[int(value)] if names else write(value).removesuffix("f")
        values.append(f"{target_name(output, policy.schema.actions)} = {text}")
    return [*lines, f"fallback {', '.join(values)}"]


def target_name(output: Output, actions: Actions) -> str:
    """Before `=`, the keyword `action` stands for the only output."""
    return "action" if actions.output_names == ("action",) else format_name(output.name)


def format_signals(signals: Iterable[Signal]) -> list[str]:
    lines = []
    for signal in signals:
        lines += as_comments(signal.note, "") + wrap(_signal(signal), WIDTH, later=INDENT)
    return lines


def _declarations(policy: TreePolicy) -> Iterator[Statement]:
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
    if not actions.is_regression and actions.output_names == ("action",):
        yield _listed("actions ", _labels(actions.outputs[0]))
        return
    has_terms = np.concatenate([graph.leaf_weights.any(axis=(0, 2)) for graph in policy.graphs])
    for head, at in zip(actions.heads, actions.slices, strict=True):
        yield from (_output(output, shows_rule=any(has_terms[at])) for output in head.outputs)
    if actions.is_composite:
        yield _listed(f"outputs {actions.container} ", list(_action_parts(actions)))
    elif (shape := actions.heads[0].shape) is not None:
        yield [f"outputs shaped {_shape(shape)}"]


def _signal(signal: Signal) -> Statement:
    text, unit = signal.expression, f" in {quote(signal.unit)}" if signal.unit else ""
    (parsed,) = Source(text, signal.name).statements()
    operators = (token for token in parsed.tokens if token.matches("+", "-", "and", "or"))
    breaks = [token.start for token in operators if text[token.end] == " "]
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
        entries = (
            quote(e) if isinstance(e, str) else json.dumps(e) for e in provenance.env_wrapper
        )
        yield "wrapped " + ", ".join(entries)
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
    words += ["excluded"] * feature.excluded + ["inferred"] * feature.inferred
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
            shape = (box.size,) if box.shape is None else box.shape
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
    if output.head.dtype != "float64":
        words.append(f"as {output.head.dtype}")
    return [" ".join(words)]


def _range(low: float | None, high: float | None) -> list[str]:
    ends = {"from": low, "to": high}.items()
    return [f"{w} {format_bound(end)}" for w, end in ends if end is not None and np.isfinite(end)]


def _shape(shape: tuple[int, ...]) -> str:
    return f"({', '.join(map(str, shape))})"


def _listed(before: str, items: list[str], after: str = "") -> Statement:
    first, *rest = with_commas([*items[:-1], items[-1] + after])
    return [before + first, *rest]
