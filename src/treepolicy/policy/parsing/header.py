"""Reads the lines above the rules, which `printing.rules` writes."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, get_args

from treepolicy.errors import InputError
from treepolicy.language import Scope, Statement, read_number
from treepolicy.language.tokens import names_in
from treepolicy.policy.features import Feature, Kind
from treepolicy.policy.heads import (
    ActionPart,
    Actions,
    ContinuousActions,
    DiscreteActions,
    Head,
    MultiActions,
    default_action_name,
)
from treepolicy.policy.heads.base import Space
from treepolicy.policy.heads.continuous import joined
from treepolicy.policy.heads.multi import KINDS
from treepolicy.policy.observation import Part
from treepolicy.policy.provenance import Provenance
from treepolicy.policy.schema import MAX_COLUMNS, Schema
from treepolicy.policy.signals.scope import (
    Signal,
    parse_signals,
    read_signals,
    signal_scope,
    spelled,
)

Shape = tuple[int, ...]

_DECLARATIONS = ("observation", "input", "actions", "output", "outputs")
_DTYPES = ("float32", "float64")


class Header:
    """Takes its statements from the front of `statements`. `numbers` are those that have a name."""

    def __init__(self, statements: deque[Statement], numbers: Mapping[str, float]) -> None:
        self._numbers, self._scope, self._n_categories = numbers, Scope.of_constants(numbers), 0
        readers: dict[str, Callable[[Statement], Any]] = {
            "environment": _environment,
            "observation": _observation,
            "input": self._input,
            "inputs": lambda line: line.expect("as") and line.expect(*_DTYPES).value,
            "signal": self._signal,
            "step": self._step,
            "actions": lambda line: DiscreteActions.of_line(line, None, self._scope),
            "output": self._output,
            "outputs": _layout,
            "mask": lambda line: bool(line.expect("required")),
            "leaves": lambda line: bool(line.expect("shared")),
        }
        # By their first word, what the lines say, and the last such line.
        self._said: dict[str, list[Any]] = {word: [] for word in readers}
        self._lines: dict[str, Statement] = {}
        # These are left at their expression, until the features and the actions are known.
        self.signal_statements: dict[str, Statement] = {}
        while statements and statements[0].starts_with(*readers):
            word = (line := statements.popleft()).take()
            if word.value in self._lines and not word.matches("input", "signal", "output"):
                raise line.error(f"there is already a line that starts with '{word.value}'.", word)
            self._lines[word.value] = line
            self._said[word.value].append(readers[word.value](line))
            if not word.matches("signal"):
                line.finish()
        self.provenance: Provenance = self._one("environment", Provenance())
        self.shares_leaves: bool = self._one("leaves", False)

    def _one(self, word: str, default: Any = None) -> Any:
        return next(iter(self._said[word]), default)

    def schema(self) -> Schema | None:
        """None if the header leaves the features and actions to an environment."""
        if not (lines := [line for word, line in self._lines.items() if word in _DECLARATIONS]):
            return None
        inputs, outputs, choices = self._said["input"], self._said["output"], self._one("actions")
        with lines[-1].locating_errors():
            if not inputs or bool(choices) == bool(outputs):
                raise InputError(
                    "A header needs its 'input' lines, and either 'actions' or 'output' lines. "
                    "Add them, or leave them all out and pass --env."
                )
            actions = choices or _declared_actions(outputs, **self._one("outputs", {}))
        features = [replace(f, dtype=f.dtype or self._one("inputs")) for f in inputs]
        signals = self.signals(features, actions)
        with lines[-1].locating_errors():
            return Schema(tuple(features), actions, signals=signals, **self._one("observation", {}))

    def adapted(self, schema: Schema, others: Iterable[Statement]) -> Schema:
        """An environment's schema with these signals, and of its own those that the text needs."""
        statements = [*others, *self.signal_statements.values()]
        schema = _as_named(schema, names_in(statements))
        named = names_in(statements) - self.signal_statements.keys()
        read = schema.signals_read([name in named for name in schema.column_names])
        needed = [schema.signals[k] for k in read]
        for signal in needed:
            if statement := self.signal_statements.get(signal.name):
                problem = "the description's signals read another of this name. Rename this one."
                raise statement.error(problem, statement.tokens[1])
        return schema.with_signals(self.signals(schema.features, schema.actions, needed))

    def completed(self, schema: Schema) -> Schema:
        """With the mask and the length of a step, if the header has those."""
        for word, name in (("mask", "masked"), ("step", "step_seconds")):
            if word in self._lines:
                with self._lines[word].locating_errors():
                    schema = replace(schema, **{name: self._one(word)})
        return schema

    def signals(
        self, features: Sequence[Feature], actions: Actions, earlier: Sequence[Signal] = ()
    ) -> tuple[Signal, ...]:
        """Its own after those `earlier`, with each named number's value in place of its name."""
        if not self.signal_statements:
            return tuple(earlier)
        for feature in features:
            if (statement := self.signal_statements.get(feature.name)) and not feature.excluded:
                problem = "a feature has this name. Choose another, or exclude the feature."
                raise statement.error(problem, statement.tokens[1])
        parse_signals(earlier, scope := signal_scope(features, actions))
        scope.add_constants(self._numbers)
        trees = read_signals(self.signal_statements, scope)
        return spelled([*earlier, *self._said["signal"]], trees, signal_scope(features, actions))

    def _signal(self, line: Statement) -> Signal:
        token, name = line.peek(), line.name("the signal's name")
        if name in self.signal_statements or name in self._numbers:
            what = "param or const" if name in self._numbers else "signal"
            raise line.error(f"there is already a {what} '{name}'.", token)
        unit = line.name("a unit in quotes") if line.accept("in") else ""
        if not line.accept("="):
            raise line.expected("'=', as in 'signal speed = change(position)'")
        self.signal_statements[name] = line
        return Signal(name, "", unit, line.take_note())

    def _input(self, line: Statement) -> Feature:
        def bound() -> float:
            token, value = line.peek(), read_number(line, self._scope, finite=False)
            if math.isinf(value):
                raise line.error("leave out a bound that is infinite.", token)
            return value

        name = line.name()
        fields = line.phrases(
            {
                "in": lambda: {"unit": line.name("a unit in quotes")},
                "from": lambda: {"low": bound()},
                "to": lambda: {"high": bound()},
                "as": lambda: self._kind(line),
                "clamped": lambda: {"clamp": line.between(bound)},
                "excluded": lambda: {"excluded": True},
                "starting at": lambda: {"start": line.integer()},
                "inferred": lambda: {"inferred": True},
                "digit of": lambda: {"digit_of": line.name("the name of a state")},
            }
        )
        with line.locating_errors():
            return Feature(name, **fields)

    def _kind(self, line: Statement) -> dict[str, Any]:
        if (kind := line.expect(*get_args(Kind), *_DTYPES).value) != "category":
            return {"dtype" if kind in _DTYPES else "kind": kind}
        if line.peek().matches("("):
            return {"kind": kind, "categories": tuple(line.bracketed(line.label))}
        token, (first, last) = line.peek(), line.between(line.integer)
        self._n_categories += max(last - first + 1, 0)
        if last < first or self._n_categories > MAX_COLUMNS:
            raise line.error(f"a policy has 1 to {MAX_COLUMNS:,} categories.", token)
        return {"kind": kind, "categories": tuple(map(str, range(first, last + 1))), "start": first}

    def _output(self, line: Statement) -> Head:
        name = line.name()
        kind: type[Head] = ContinuousActions
        if line.peek().matches("as") and line.peek(1).matches(*KINDS):
            line.take()
            kind = KINDS[line.take().value]
        return kind.of_line(line, name, self._scope)

    def _step(self, line: Statement) -> float:
        seconds = read_number(line, self._scope)
        line.expect("seconds", "second")
        return seconds


def _as_named(schema: Schema, words: set[str]) -> Schema:
    """An environment's schema for rules without a header, which may ignore its description:
    they may speak of a whole state and not its digits, or of `obs_3` and `action_1`.
    """
    whole, actions = schema.undecoded, schema.actions
    if words.isdisjoint(feature.name for feature in schema.sources):
        if not words.isdisjoint(feature.name for feature in whole.features):
            schema = whole
        elif not words.isdisjoint(schema.default_names):
            named = zip(whole.features, schema.default_names, strict=True)
            schema = whole.renamed(features=(replace(f, name=name) for f, name in named))
    numbered = tuple(map(default_action_name, actions.places.values()))
    is_numbered = words.isdisjoint(actions.names) and not words.isdisjoint(numbered)
    if is_numbered and not actions.is_composite:
        return schema.renamed(actions=replace(actions, names=numbered))  # type: ignore[arg-type]
    return schema


def _environment(line: Statement) -> Provenance:
    def arguments() -> Any:
        if line.accept("unknown"):
            return None
        if line.peek().kind != "json":
            raise line.expected('arguments such as {"gravity": -5}')
        return line.take().value

    def count(unit: str) -> int:
        token, value = line.peek(), line.integer()
        if value < 1:
            raise line.error("this must be at least 1.", token)
        line.expect(unit)
        return value

    def wrapper() -> Any:
        return line.take().value if line.peek().kind == "json" else line.name("a wrapper in quotes")

    readers: dict[str, Callable[[], dict[str, Any]]] = {
        "with": lambda: {"env_kwargs": arguments()},
        "for": lambda: {"max_episode_steps": count("steps")},
        "using": lambda: {"gym_packages": tuple(line.listed(line.name))},
        "wrapped": lambda: {"env_wrapper": tuple(line.listed(wrapper))},
        "stacking": lambda: {"frame_stack": count("frames")},
    }
    env = line.name("the environment's id in quotes")
    if not (line.is_finished or line.peek().matches(*readers)):
        raise line.expected(
            "'with', 'for', 'using', 'wrapped' or 'stacking', after the id in quotes"
        )
    return Provenance(env, **line.phrases(readers))


def _observation(line: Statement) -> dict[str, Any]:
    container = line.expect("array", "tuple", "dict").value
    parts = line.listed(lambda: Part(key=_key(line, container), shape=_shape(line)))
    return {"container": container, "parts": tuple(parts)}


def _layout(line: Statement) -> dict[str, Any]:
    """An `outputs` line: one head's shape, or else a container and its parts with theirs."""
    container = line.expect("shaped", "array", "tuple", "dict").value
    if container == "shaped":
        return {"shape": _shape(line)}

    def part() -> tuple[ActionPart, Shape]:
        key, space = _key(line, container), line.expect(*get_args(Space)).value
        shape = () if space == "discrete" else _shape(line)
        return ActionPart(space, shape, key), shape

    return {"container": container, "parts": line.listed(part)}


def _shape(line: Statement) -> Shape:
    return tuple(line.bracketed(line.integer))


def _key(line: Statement, container: str) -> str | int | None:
    if container != "dict":
        return None
    return line.name() if line.peek().is_name else line.integer()


def _declared_actions(outputs: list[Head], shape: Shape | None = None, **layout: Any) -> Actions:
    if layout:
        return _several_heads(outputs, **layout)
    choices = tuple(output for output in outputs if output.choices)
    if not choices:
        return joined(outputs, shape)
    if len(choices) < len(outputs):
        raise InputError(
            "Choices and numbers together need a line that says how they make the action, "
            """such as: outputs dict "enable" discrete, "speed" box (1)"""
        )
    part = ActionPart("multi_discrete", shape or (len(choices),))
    return MultiActions(choices, "array", (part,)) if len(choices) > 1 else choices[0]


def _several_heads(
    left: list[Head], container: Any, parts: list[tuple[ActionPart, Shape]]
) -> MultiActions:
    heads: list[Head] = []
    for part, shape in parts:
        size = math.prod(shape)
        own, left = left[:size], left[size:]
        choices = [output for output in own if output.choices]
        if not 0 < len(own) == size or len(choices) != (0 if part.space == "box" else size):
            wanted = "number" if part.space == "box" else "choice"
            raise InputError(
                f"The {part.space} part needs the next {size} of the 'output' lines, "
                f"each a {wanted}."
            )
        heads += choices or [joined(own, shape)]
    if left:
        raise InputError("There are more 'output' lines than the 'outputs' line has room for.")
    return MultiActions(tuple(heads), container, tuple(part for part, _ in parts))
