"""Writes the lines above the rules: the environment, the inputs, the actions and the signals."""

import itertools
import json
from collections.abc import Iterator

from treepolicy.language.formatter import with_commas
from treepolicy.language.literals import format_bound, format_label, format_name, quote
from treepolicy.language.tokens import Source
from treepolicy.policy.features import Feature
from treepolicy.policy.heads import ActionPart, ContinuousActions, DiscreteActions, MultiActions
from treepolicy.policy.observation import Part
from treepolicy.policy.provenance import Provenance
from treepolicy.policy.schema import Schema
from treepolicy.policy.signals import Signal

Statement = list[str]


def header_statements(schema: Schema, provenance: Provenance) -> Iterator[Statement]:
    """Each statement in pieces, between which a line may break."""
    if provenance.env is not None:
        yield [" ".join(_environment(provenance))]
    if schema.container != "array" or schema.parts != (Part((len(schema.entries),)),):
        parts = [_key(part) + _shape(part.shape) for part in schema.parts]
        yield _listed(f"observation {schema.container} ", parts)
    yield from map(_input, schema.features)
    actions = schema.actions
    if isinstance(actions, DiscreteActions) and actions.name == "action":
        yield _listed("actions ", _labels(actions))
        return
    for head in actions.heads:
        if isinstance(head, ContinuousActions):
            yield from _outputs(head)
        else:
            yield _listed(f"output {format_name(head.name)} as choice (", _labels(head), ")")
    if isinstance(actions, MultiActions):
        yield _listed(f"outputs {actions.container} ", list(_action_parts(actions)))
    elif isinstance(actions, ContinuousActions) and actions.shape is not None:
        yield [f"outputs shaped {_shape(actions.shape)}"]


def signal_statement(signal: Signal) -> Statement:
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


def _input(feature: Feature) -> Statement:
    words = [f"input {format_name(feature.name)}"]
    if feature.unit:
        words.append(f"in {quote(feature.unit)}")
    if feature.kind in ("integer", "flag"):
        words.append(f"as {feature.kind}")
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


def _labels(actions: DiscreteActions) -> list[str]:
    names = [format_name(name) for name in actions.names]
    if actions.values != tuple(range(len(names))):
        names = [f"{name} = {value}" for name, value in zip(names, actions.values, strict=True)]
    return names


def _action_parts(actions: MultiActions) -> Iterator[str]:
    boxes = (head for head in actions.heads if isinstance(head, ContinuousActions))
    for part in actions.parts:
        shape = part.shape
        if part.space == "box":
            box = next(boxes)
            shape = (box.size,) if box.shape is None else box.shape
        yield _key(part) + part.space + ("" if part.space == "discrete" else f" {_shape(shape)}")


def _outputs(actions: ContinuousActions) -> Iterator[Statement]:
    for index, name in enumerate(actions.names):
        words = [f"output {format_name(name)}"]
        if actions.units and (actions.units[index] or not any(actions.units)):
            words.append(f"in {quote(actions.units[index])}")
        low, high = (side[index] if side else None for side in (actions.low, actions.high))
        words += _range(low, high)
        if actions.rule == "identity" and (actions.low or actions.high):
            words.append("unclipped")
        if actions.dtype != "float64":
            words.append(f"as {actions.dtype}")
        yield [" ".join(words)]


def _range(low: float | None, high: float | None) -> list[str]:
    ends = (("from", low), ("to", high))
    return [f"{word} {format_bound(value)}" for word, value in ends if value is not None]


def _shape(shape: tuple[int, ...]) -> str:
    return f"({', '.join(map(str, shape))})"


def _listed(before: str, items: list[str], after: str = "") -> Statement:
    first, *rest = with_commas([*items[:-1], items[-1] + after])
    return [before + first, *rest]
