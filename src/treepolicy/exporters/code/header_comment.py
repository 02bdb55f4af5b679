"""What a program says about itself: its origin, and the order and units of what goes in and out."""

from collections.abc import Iterable, Iterator

import numpy as np

from treepolicy.exporters.captions import fallback_phrase, printable, return_phrase, size_phrase
from treepolicy.exporters.code.deployment import Deployment
from treepolicy.language import format_number
from treepolicy.policy import Feature, Output, Schema
from treepolicy.policy.names import with_unit
from treepolicy.resources import versions

_GUARDED = "The guard of each claim whose own inputs are healthy still acts."
_MANUAL = [
    "While `manual` is true, `manual_action` passes through, held to the action's bounds. No claim",
    "is kept then. The memory follows it, so that the return to automatic does not bump.",
]


def header_comment(deployment: Deployment) -> list[str]:
    """Lines of plain text, none with a line break or a control character."""
    policy, version = deployment.source, versions()["treepolicy"]
    origin, seconds = policy.provenance.redacted(), policy.step_seconds
    lines = [
        f"A policy{f' for {origin.env}' if origin.env else ''}: {size_phrase(policy)}.",
        *(f"{phrase}." for phrase in [return_phrase(policy)] if phrase),
        f"Exported by treepolicy {version} from the rules with hash {policy.rules_hash}.",
        *["It computes in float32."] * deployment.is_single,
        *([f"Call it once every {format_number(seconds)} seconds."] if seconds else []),
    ]
    frames = [f"A stack of {origin.frame_stack} frames"] * ((origin.frame_stack or 1) > 1)
    setting = "{} = {:.12g}, from {:.12g} to {:.12g}"
    faults = [fallback_phrase(policy), _GUARDED * bool(deployment.guarded)]
    action, actions = "The action is one of", policy.schema.actions
    if not actions.can_be_masked:
        dtype = "" if actions.is_composite else f" and as {deployment.dtype_of(0)}"
        action = f"The action holds, in order{dtype}"
    sections: dict[str, Iterable[object]] = {
        "It has these wrappers built in": deployment.built_in,
        "Its caller must apply these wrappers, innermost first": [*origin.env_wrapper, *frames],
        "Inputs, in order": _inputs(deployment),
        "Settings, each held to its range": [setting.format(*one) for one in deployment.settings],
        "Signals, which it computes itself": _signals(deployment.schema),
        action: _action(deployment),
        "While an input that the rules read is faulty": filter(None, faults),
        "Manual operation": _MANUAL * deployment.manual,
        "Its requirements; each claim is proved for it": origin.requirements,
    }
    for title, items in sections.items():
        if indented := [f"    {item}" for item in items]:
            lines += ["", f"{title}:", *indented]
    return list(map(printable, lines))


def _signals(schema: Schema) -> Iterator[str]:
    for signal in schema.signals:
        if signal.needs_defining:
            yield from (f"# {line}" for line in signal.note.splitlines())
            yield f"{with_unit(signal.name, signal.unit)} = {signal.expression}"


def _inputs(deployment: Deployment) -> Iterator[str]:
    described = zip(describe_inputs(deployment), _places(deployment.observed), strict=True)
    for entry, (description, place) in enumerate(described):
        yield f"{entry}  {description}{place}"
        for digit in deployment.source.schema.entries[entry]:
            if digit.digit_of is not None:
                yield f"    {digit.label}, its digit in base {digit.n_values}{_remarks(digit)}"


def describe_inputs(deployment: Deployment) -> Iterator[str]:
    """Each number of the observation, with the bounds that the program checks."""
    read = deployment.checks.of_rules | deployment.checks.of(deployment.guarded)
    for entry, feature in enumerate(deployment.observed.features):
        remarks = _remarks(feature)
        if feature.is_numeric and np.isfinite(feature.bounds).any():
            remarks += ", from {:g} to {:g}".format(*feature.bounds)
        yield feature.label + (remarks if entry in read else ", not used")


def _places(schema: Schema) -> Iterator[str]:
    """Where each input stands in the observation, unless that is one flat vector."""
    for number, part in enumerate(schema.parts):
        key = {"array": "", "tuple": f"[{number}]", "dict": f"[{part.key!r}]"}[schema.container]
        for index in np.ndindex(part.shape):
            place = f", from observation{key}{''.join(f'[{i}]' for i in index)}"
            yield place if key or len(index) > 1 else ""


def _remarks(feature: Feature) -> str:
    if feature.clamp:
        return ", clamped to [{:g}, {:g}]".format(*feature.clamp)
    if feature.kind == "category":
        labels = enumerate(feature.categories, feature.start)
        named = ", ".join(f"{value} is {label}" for value, label in labels if label != str(value))
        return ", a whole number from {} to {}".format(*feature.bounds) + (named and f" ({named})")
    return {"flag": ", 0 or 1", "integer": ", a whole number"}.get(feature.kind, "")


def _action(deployment: Deployment) -> Iterator[str]:
    schema, outputs = deployment.schema, deployment.outputs
    if schema.actions.can_be_masked:
        yield from (f"{value}  {name}" for name, value in outputs[0].choices.items())
    else:
        yield from (f"{output.index}  {describe_output(output)}" for output in outputs)
    if schema.masked:
        yield "The mask says which are allowed, from the lowest value to the highest."


def describe_output(output: Output) -> str:
    if named := ", ".join(f"{value} is {name}" for name, value in output.choices.items()):
        return f"{output.label}: {named}"
    ends = "" if output.rule == "identity" else f", from {output.low:g} to {output.high:g}"
    return output.label + ", a whole number" * output.is_whole + ends
