"""Writes a rules file: the header, the requirements, the signals, and then if / elif / else."""

import itertools
import json
import string
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress

import numpy as np

from treepolicy.errors import InputError
from treepolicy.language import GAP, Source, wrap
from treepolicy.language.literals import (
    format_bound,
    format_label,
    format_name,
    format_number,
    format_range,
    quote,
)
from treepolicy.language.parameters import parameters_of
from treepolicy.policy import (
    ActionPart,
    Actions,
    DiscreteActions,
    Feature,
    Graph,
    Output,
    Part,
    Provenance,
    Schema,
    Signal,
    TreePolicy,
)
from treepolicy.policy.printing.formatter import NodeFormatter
from treepolicy.policy.printing.layout import Arm, lay_out

WIDTH = 100
INDENT = "    "
_COMMA = f",{GAP}"


def format_rules(policy: TreePolicy, header: bool = True, *, digits: int | None = None) -> str:
    """The rules as text. With the header and without `digits`, it loads to an equal policy, with
    its requirements and its named numbers.
    """
    if header and digits is None and (text := policy.rule_text):
        stated = {line.as_one_line() for line in Source(text, "The rules").statements()}
        required = [line for line in _requirements(policy) if line not in stated]
        named = _joined([_header(policy), required, _mask(policy.schema), [text]])
        with suppress(InputError):  # Its requirements may give one of those names another value.
            parameters_of(named)
            return named
    constants = [_constant_leaves(graph) for graph in policy.graphs]
    merged = all(len(set(own.values())) == len(own) for own in constants) and any(
        graph.n_parents[node] > 1
        for graph, own in zip(policy.graphs, constants, strict=True)
        for node in own
    )
    paragraphs = []
    if header:
        warning = [f"# Rounded to {digits} digits, so these rules may act differently."]
        lines = warning * (digits is not None) + _header(policy) + ["leaves shared"] * merged
        paragraphs += [lines, _requirements(policy)]
    paragraphs += [format_signals(policy.schema.signals), _mask(policy.schema)]
    names = _block_names()
    for own, leaves in zip(policy.subpolicies, constants, strict=True):
        # Without a header to keep the sharing, naming an action again is plainer than a block.
        repeated = leaves if merged or not header else ()
        printer = _Printer(NodeFormatter(own, digits, quoted=True, gap=GAP), repeated, names)
        paragraphs.append(list(printer.lines(is_one_of_several=policy.is_separate)))
    return _joined(paragraphs)


def _as_comments(note: str, indent: str) -> list[str]:
    """Whatever a note holds, it stays inside its comment."""
    lines = ("".join(c if c.isprintable() else " " for c in line) for line in note.splitlines())
    return [f"{indent}# {line}".rstrip() for line in lines]


def _joined(paragraphs: list[list[str]]) -> str:
    return "\n\n".join("\n".join(lines) for lines in paragraphs if lines) + "\n"


def _constant_leaves(graph: Graph) -> dict[int, object]:
    """The content of each leaf that reads nothing, by its node."""
    return {
        graph.n_splits + leaf: graph.leaf_content(leaf)
        for leaf, equations in enumerate(graph.leaves.equations)
        if not any(terms for terms, _ in equations)
    }


def _mask(schema: Schema) -> list[str]:
    if not schema.masked:
        return []
    rule = "A rule takes the first of its actions that is allowed, and failing those the first of:"
    names = _COMMA.join(map(format_name, schema.actions.names))
    return [*wrap(rule + GAP + names, WIDTH, first="# ", later="# "), "mask required"]


class _Printer:
    """Of one graph."""

    def __init__(
        self, formatter: NodeFormatter, repeated: Container[int], block_names: Iterator[str]
    ) -> None:
        self._formatter, self._actions = formatter, formatter.policy.schema.actions
        self._graph, self._notes = formatter.policy.graph, formatter.policy.notes
        at_least = set(filter(formatter.is_below_an_integer, range(self._graph.n_splits)))
        self._arms, shared = lay_out(
            self._graph, self._notes, repeated=repeated, reversed_splits=at_least
        )
        self._blocks = dict(zip(sorted(shared), block_names, strict=False))
        target = _target_name(self._actions.outputs[0], self._actions)
        self._target = "" if self._actions.is_regression else f"{target} = "

    def lines(self, *, is_one_of_several: bool) -> Iterator[str]:
        if is_one_of_several:
            names = _COMMA.join(map(format_name, self._actions.output_names))
            yield from wrap(f"decide {names}:", WIDTH, later=2 * INDENT)
        yield from self._node(0, INDENT * is_one_of_several)
        for node, name in self._blocks.items():
            yield from ("", f"block {name}:")
            yield from self._node(node, INDENT)

    def _node(self, node: int, indent: str) -> Iterator[str]:
        if node >= self._graph.n_splits:
            yield from _as_comments(self._notes.get(node, ""), indent)
            for line in self._formatter.leaf(node - self._graph.n_splits):
                yield from wrap(self._target + line, WIDTH, first=indent, later=indent + INDENT)
            return
        for index, arm in enumerate(self._arms[node]):
            yield from _as_comments(arm.note, indent)
            yield from self._condition("elif" if index else "if", arm, indent)
            if arm.then in self._blocks:
                yield f"{indent}{INDENT}follow block {self._blocks[arm.then]}"
            else:
                yield from self._node(arm.then, indent + INDENT)

    def _condition(self, keyword: str, decision: Arm, indent: str) -> Iterator[str]:
        if not decision.questions:
            yield f"{indent}else:"
            return
        questions = [
            f"{decision.joiner if index else keyword} {self._formatter.question(split, holds=way)}"
            for index, (split, way) in enumerate(decision.questions)
        ]
        questions[-1] += ":"
        later = indent + 2 * INDENT
        if all(len(later + question) <= WIDTH for question in questions):
            whole = GAP.join(question.replace(GAP, " ") for question in questions)
            yield from wrap(whole, WIDTH, first=indent, later=later)
            return
        deeper = later + INDENT * (len(questions) > 1)
        for index, question in enumerate(questions):
            yield from wrap(question, WIDTH, first=later if index else indent, later=deeper)


def _block_names() -> Iterator[str]:
    """A to Z, then A2 to Z2, and so on."""
    for turn in itertools.count(1):
        yield from (letter + (str(turn) if turn > 1 else "") for letter in string.ascii_uppercase)


# The lines above the rules


def _header(policy: TreePolicy) -> list[str]:
    return [line for text in _declarations(policy) for line in wrap(text, WIDTH, later=INDENT)]


def _requirements(policy: TreePolicy) -> list[str]:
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
        values.append(f"{_target_name(output, policy.schema.actions)} = {text}")
    return [*lines, f"fallback {', '.join(values)}"]


def _target_name(output: Output, actions: Actions) -> str:
    """Before `=`, the keyword `action` stands for the only output."""
    return "action" if actions.output_names == ("action",) else format_name(output.name)


def format_signals(signals: Iterable[Signal]) -> list[str]:
    lines = []
    for signal in signals:
        lines += _as_comments(signal.note, "") + wrap(_signal(signal), WIDTH, later=INDENT)
    return lines


def _declarations(policy: TreePolicy) -> Iterator[str]:
    schema, actions = policy.schema, policy.schema.actions
    if policy.provenance.env is not None:
        yield " ".join(_environment(policy.provenance.redacted()))
    if schema.step_seconds is not None:
        yield f"step {format_number(schema.step_seconds)} seconds"
    if schema.container != "array" or schema.parts != (Part((len(schema.entries),)),):
        parts = [_key(part) + _shape(part.shape) for part in schema.parts]
        yield f"observation {schema.container} {_COMMA.join(parts)}"
    dtype, *others = {feature.dtype for feature in schema.features}
    yield from (_input(feature, with_dtype=bool(others)) for feature in schema.features)
    if dtype and not others:
        yield f"inputs as {dtype}"
    if type(actions) is DiscreteActions and actions.name == "action":
        yield f"actions {actions.labels}"
        return
    has_terms = np.concatenate([graph.leaf_weights.any(axis=(0, 2)) for graph in policy.graphs])
    for head, at in zip(actions.heads, actions.slices, strict=True):
        kind = [f"as {head.word}"] if head.word else []
        for output in head.outputs:
            phrases = head.phrases(output, has_terms=any(has_terms[at]))
            yield " ".join([f"output {format_name(output.name)}", *kind, *phrases])
    if actions.is_composite:
        yield f"outputs {actions.container} {_COMMA.join(_action_parts(actions))}"
    elif (shape := actions.heads[0].shape) is not None:
        yield f"outputs shaped {_shape(shape)}"


def _signal(signal: Signal) -> str:
    text, unit = signal.expression, f" in {quote(signal.unit)}" if signal.unit else ""
    (parsed,) = Source(text, signal.name).statements()
    operators = (token for token in parsed.tokens if token.matches("+", "-", "and", "or"))
    breaks = [token.start for token in operators if text[token.end] == " "]
    pieces = (text[a:b].rstrip() for a, b in itertools.pairwise([0, *breaks, None]))
    return f"signal {format_name(signal.name)}{unit} = {GAP.join(pieces)}"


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


def _input(feature: Feature, *, with_dtype: bool) -> str:
    words = [f"input {format_name(feature.name)}"]
    if feature.unit:
        words.append(f"in {quote(feature.unit)}")
    if feature.kind in ("integer", "flag"):
        words.append(f"as {feature.kind}")
    if with_dtype and feature.dtype:
        words.append(f"as {feature.dtype}")
    words += format_range(feature.low, feature.high)
    if feature.clamp:
        words.append("clamped {} to {}".format(*map(format_bound, feature.clamp)))
    words += ["excluded"] * feature.excluded + ["inferred"] * feature.inferred
    if feature.digit_of is not None:
        words.append(f"digit of {format_name(feature.digit_of)}")
    values = range(feature.start, feature.start + len(feature.categories))
    if feature.categories and feature.categories == tuple(map(str, values)):
        return " ".join([*words, f"as category {values[0]} to {values[-1]}"])
    if feature.start:
        words.append(f"starting at {feature.start}")
    if feature.categories:
        words.append(f"as category ({_COMMA.join(map(format_label, feature.categories))})")
    return " ".join(words)


def _action_parts(actions: Actions) -> Iterator[str]:
    boxes = (head for head in actions.heads if not head.choices)
    for part in actions.parts:
        shape = part.shape
        if part.space == "box":
            box = next(boxes)
            shape = (box.size,) if box.shape is None else box.shape
        yield _key(part) + part.space + ("" if part.space == "discrete" else f" {_shape(shape)}")


def _shape(shape: tuple[int, ...]) -> str:
    return f"({', '.join(map(str, shape))})"
