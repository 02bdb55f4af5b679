"""What a program says about itself: its origin, and the order and units of what goes in and out."""

import numpy as np

from treepolicy.exporters.captions import printable, return_phrase, size_phrase
from treepolicy.exporters.code.deployment import Deployment, Output
from treepolicy.language import NodeFormatter
from treepolicy.policy import ContinuousActions, DiscreteActions, Feature, Schema, TreePolicy
from treepolicy.policy.names import with_unit
from treepolicy.resources import versions


def header_comment(deployment: Deployment) -> list[str]:
    """Lines of plain text, none with a line break or a control character."""
    policy, version = deployment.source, versions()["treepolicy"]
    env, requirements = policy.provenance.env, policy.provenance.requirements
    signals = [
        line
        for s in deployment.schema.signals
        for line in _with_note(f"{with_unit(s.name, s.unit)} = {s.expression}", s.note)
    ]
    lines = [
        f"A policy{f' for {env}' if env else ''}: {size_phrase(policy)}.",
        *(f"{phrase}." for phrase in [return_phrase(policy)] if phrase),
        f"Exported by treepolicy {version} from the rules with hash {policy.rules_hash}.",
        *["It computes in float32."] * deployment.is_single,
        "",
        "Inputs, in order:",
        *_input_lines(deployment),
        *_section("Signals, which it computes itself:", signals),
        "",
        *_action_lines(deployment),
        *_fallback_lines(deployment),
        *_section("Its recorded requirements:", list(requirements)),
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
    schema, lines = deployment.schema, []
    places = _places(schema.undecoded)
    for entry, (description, place) in enumerate(
        zip(describe_inputs(deployment), places, strict=True)
    ):
        lines.append(f"{entry:4}  {description}{place}")
        lines += [
            f"{'':8}{digit.label}, its digit in base {digit.n_values}{_remarks(digit, schema)}"
            for digit in schema.entries[entry]
            if digit.digit_of is not None
        ]
    return lines


def describe_inputs(deployment: Deployment) -> list[str]:
    """Each number of the observation, with its bounds if the program checks them."""
    descriptions = []
    for feature in deployment.schema.undecoded.features:
        remarks = _remarks(feature, deployment.schema)
        is_said = not feature.is_numeric and not remarks.endswith("not used")
        if deployment.fallback is not None and not is_said:
            is_bounded = np.isfinite(feature.bounds).any()
            remarks += (
                ", from {:g} to {:g}".format(*feature.bounds) if is_bounded else ", unbounded"
            )
        descriptions.append(feature.label + remarks)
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


def _remarks(feature: Feature, schema: Schema) -> str:
    nodes = (node for tree in schema.expressions for node in tree.walk() if node.op == "input")
    if feature.excluded and all(schema.features[node.index] != feature for node in nodes):
        return ", not used"
    if feature.clamp:
        return ", clamped to [{:g}, {:g}]".format(*feature.clamp)
    if feature.kind == "category":
        labels = enumerate(feature.categories, feature.start)
        named = ", ".join(f"{value} is {label}" for value, label in labels if label != str(value))
        return ", a whole number from {} to {}".format(*feature.bounds) + (named and f" ({named})")
    return {"flag": ", 0 or 1", "integer": ", a whole number"}.get(feature.kind, "")


def _action_lines(deployment: Deployment) -> list[str]:
    actions = deployment.schema.actions
    if isinstance(actions, DiscreteActions):
        lines = [f"{value:4}  {name}" for name, value in actions.places.items()]
        if deployment.schema.masked:
            lines.append("The mask says which are allowed, from the lowest value to the highest.")
        return ["The action is one of:", *lines]
    lines = [f"{k:4}  {describe_output(output)}" for k, output in enumerate(deployment.outputs)]
    if isinstance(actions, ContinuousActions):
        dtype = "float32" if deployment.is_single else actions.dtype
        return [f"The action holds, in order and as {dtype}:", *lines]
    return ["The action holds, in order:", *lines]


def describe_output(output: Output) -> str:
    if not isinstance(output.head, ContinuousActions):
        named = ", ".join(f"{value} is {name}" for name, value in output.choices.items())
        return f"{output.label}: {named}"
    low, high = (bound[output.place] for bound in output.head.bounds)
    return output.label + ("" if output.head.rule == "identity" else f", from {low:g} to {high:g}")


def _fallback_lines(deployment: Deployment) -> list[str]:
    if deployment.fallback is None:
        return []
    settings = []
    for output, value in zip(deployment.outputs, deployment.fallback, strict=True):
        names = {own: name for name, own in output.choices.items()}
        settings.append(f"{output.name} = {names[int(value)] if names else f'{value:g}'}")
    return _section("The fallback, if an input is not finite or outside its bounds:", settings)
