"""What a program says about itself: its origin, and the order and units of what goes in and out."""

import numpy as np

from treepolicy.exporters.captions import printable, return_phrase, size_phrase
from treepolicy.exporters.code.deployment import Deployment
from treepolicy.language import format_number
from treepolicy.policy import Feature, Output, Schema, TreePolicy
from treepolicy.policy.names import with_unit
from treepolicy.policy.printing import NodeFormatter
from treepolicy.resources import versions

_MANUAL = [
    "While `manual` is true, `manual_action` passes through, held to the action's bounds. No claim",
    "is kept then. The memory follows it, so that the return to automatic does not bump.",
]


def header_comment(deployment: Deployment) -> list[str]:
    """Lines of plain text, none with a line break or a control character."""
    policy, version = deployment.source, versions()["treepolicy"]
    origin, seconds = policy.provenance.redacted(), policy.step_seconds
    signals = [
        line
        for s in deployment.schema.signals
        if s.name != s.expression
        for line in _with_note(f"{with_unit(s.name, s.unit)} = {s.expression}", s.note)
    ]
    wrappers = list(map(str, origin.env_wrapper))
    wrappers += [f"A stack of {origin.frame_stack} frames"] * ((origin.frame_stack or 1) > 1)
    settings = [
        "{} = {}, from {} to {}".format(name, *map(format_number, numbers))
        for name, *numbers in deployment.settings
    ]
    lines = [
        f"A policy{f' for {origin.env}' if origin.env else ''}: {size_phrase(policy)}.",
        *(f"{phrase}." for phrase in [return_phrase(policy)] if phrase),
        f"Exported by treepolicy {version} from the rules with hash {policy.rules_hash}.",
        *["It computes in float32."] * deployment.is_single,
        *([f"Call it once every {format_number(seconds)} seconds."] if seconds else []),
        *_section("It has these wrappers built in:", list(deployment.built_in)),
        *_section("Its caller must apply these wrappers, innermost first:", wrappers),
        "",
        "Inputs, in order:",
        *_input_lines(deployment),
        *_section("Settings, each held to its range:", settings),
        *_section("Signals, which it computes itself:", signals),
        "",
        *_action_lines(deployment),
        *_fallback_lines(deployment),
        *_section("Manual operation:", _MANUAL * deployment.manual),
        *_section("Its requirements; each claim is proved for it:", list(origin.requirements)),
    ]
    return [printable(line) for line in lines]


def rule_comments(policy: TreePolicy) -> list[str]:
    """For a program that has no lines to put them on: each comment, and where it belongs."""
    lines = []
    for part in policy.subpolicies:
        words, n_splits = NodeFormatter(part), part.graph.n_splits
        for node, note in sorted(part.notes.items()):
            is_split = node < n_splits
            rule = words.question(node) if is_split else ", ".join(words.leaf(node - n_splits))
            lines += _with_note(rule, note)
    return [printable(line) for line in _section("Comments on the rules:", lines)]


def _with_note(line: str, note: str) -> list[str]:
    return [*(f"# {text}" for text in note.splitlines()), line]


def _section(title: str, items: list[str]) -> list[str]:
    return ["", title, *(f"    {item}" for item in items)] if items else []


def _input_lines(deployment: Deployment) -> list[str]:
    lines, entries = [], deployment.source.schema.entries
    described = zip(describe_inputs(deployment), _places(deployment.observed), strict=True)
    for entry, (description, place) in enumerate(described):
        lines.append(f"{entry:4}  {description}{place}")
        lines += [
            f"{'':8}{digit.label}, its digit in base {digit.n_values}{_remarks(digit)}"
            for digit in entries[entry]
            if digit.digit_of is not None
        ]
    return lines


def describe_inputs(deployment: Deployment) -> list[str]:
    """Each number of the observation, with the bounds that the program checks."""
    checks, descriptions = deployment.checks, []
    read = checks.of_rules | checks.of(deployment.guarded)
    for entry, feature in enumerate(deployment.observed.features):
        remarks = _remarks(feature)
        if feature.is_numeric and np.isfinite(feature.bounds).any():
            remarks += ", from {:g} to {:g}".format(*feature.bounds)
        descriptions.append(feature.label + (remarks if entry in read else ", not used"))
    return descriptions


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
    if feature.clamp:
        return ", clamped to [{:g}, {:g}]".format(*feature.clamp)
    if feature.kind == "category":
        labels = enumerate(feature.categories, feature.start)
        named = ", ".join(f"{value} is {label}" for value, label in labels if label != str(value))
        return ", a whole number from {} to {}".format(*feature.bounds) + (named and f" ({named})")
    return {"flag": ", 0 or 1", "integer": ", a whole number"}.get(feature.kind, "")


def _action_lines(deployment: Deployment) -> list[str]:
    actions, outputs = deployment.schema.actions, deployment.outputs
    if actions.can_be_masked:
        lines = [f"{value:4}  {name}" for name, value in outputs[0].choices.items()]
        if deployment.schema.masked:
            lines.append("The mask says which are allowed, from the lowest value to the highest.")
        return ["The action is one of:", *lines]
    dtype = "" if actions.is_composite else f" and as {deployment.dtype_of(0)}"
    lines = [f"{output.index:4}  {describe_output(output)}" for output in outputs]
    return [f"The action holds, in order{dtype}:", *lines]


def describe_output(output: Output) -> str:
    if named := ", ".join(f"{value} is {name}" for name, value in output.choices.items()):
        return f"{output.label}: {named}"
    ends = "" if output.rule == "identity" else f", from {output.low:g} to {output.high:g}"
    return output.label + ", a whole number" * output.is_whole + ends


def _fallback_lines(deployment: Deployment) -> list[str]:
    lines = []
    for output, value in zip(deployment.outputs, deployment.source.fallback or (), strict=False):
        names = {own: name for name, own in output.choices.items()}
        lines.append(f"{output.name} = {names[int(value)] if names else f'{value:g}'}")
    if deployment.guarded:
        lines.append("The guard of each claim whose own inputs are healthy still acts.")
    return _section("While an input that the rules read is faulty:", lines)
