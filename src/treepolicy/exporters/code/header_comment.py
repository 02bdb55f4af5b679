"""What a program says about itself: its origin, and the order and units of what goes in and out."""

import numpy as np

from treepolicy.exporters.captions import printable, return_phrase, size_phrase
from treepolicy.graph import DiscreteActions, Feature, Schema, TreePolicy
from treepolicy.resources import versions


def header_comment(policy: TreePolicy) -> list[str]:
    """Lines of plain text, none with a line break or a control character."""
    env, version = policy.provenance.env, versions()["treepolicy"]
    lines = [
        f"A policy{f' for {env}' if env else ''}: {size_phrase(policy)}.",
        *(f"{phrase}." for phrase in [return_phrase(policy)] if phrase),
        f"Exported by treepolicy {version} from the rules with hash {policy.rules_hash}.",
        "",
        "Inputs, in order:",
        *_input_lines(policy.schema),
        "",
        *_action_lines(policy.schema),
    ]
    if requirements := policy.provenance.requirements:
        lines += ["", "Its recorded requirements:", *(f"    {line}" for line in requirements)]
    return [printable(line) for line in lines]


def _input_lines(schema: Schema) -> list[str]:
    lines, whole = [], schema.undecoded
    for index, (feature, place) in enumerate(zip(whole.features, _places(whole), strict=True)):
        lines.append(f"{index:4}  {feature.label}{_remarks(feature)}{place}")
        lines += [
            f"{'':8}{digit.label}, its digit in base {digit.n_values}{_remarks(digit)}"
            for digit in schema.entries[index]
            if digit.digit_of is not None
        ]
    return lines


def _places(schema: Schema) -> list[str]:
    """Where each input stands in the observation, unless that is one flat vector."""
    if schema.container == "array" and len(schema.parts[0].shape) < 2:
        return [""] * len(schema.features)
    places = []
    for number, part in enumerate(schema.parts):
        key = {"array": "", "tuple": f"[{number}]", "dict": f"[{part.key!r}]"}[schema.container]
        for index in np.ndindex(part.shape):
            places.append(f", from observation{key}{''.join(f'[{i}]' for i in index)}")
    return places


def _remarks(feature: Feature) -> str:
    if feature.excluded:
        return ", not used"
    if feature.clamp:
        return ", clamped to [{:g}, {:g}]".format(*feature.clamp)
    if feature.kind == "category":
        labels = enumerate(feature.categories, feature.start)
        named = ", ".join(f"{value} is {label}" for value, label in labels if label != str(value))
        return ", a whole number from {} to {}".format(*feature.bounds) + (named and f" ({named})")
    return {"flag": ", 0 or 1", "integer": ", a whole number"}.get(feature.kind, "")


def _action_lines(schema: Schema) -> list[str]:
    actions = schema.actions
    if isinstance(actions, DiscreteActions):
        pairs = zip(actions.values, actions.names, strict=True)
        return ["The action is one of:", *(f"{value:4}  {name}" for value, name in pairs)]
    lines = [f"The action holds, in order and as {actions.dtype}:"]
    for index, label in enumerate(actions.labels):
        low, high = (bound[index] for bound in actions.bounds)
        limits = "" if actions.rule == "identity" else f", from {low:g} to {high:g}"
        lines.append(f"{index:4}  {label}{limits}")
    return lines
