"""Reads the lines above the rules, which `printing.header` writes."""

import dataclasses
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, get_args

from treepolicy.errors import InputError
from treepolicy.language import Scope, Statement, read_number
from treepolicy.language.tokens import names_in
from treepolicy.policy.features import Feature, Kind
from treepolicy.policy.heads import Actions
from treepolicy.policy.observation import Part
from treepolicy.policy.parsing.actions import ActionLines
from treepolicy.policy.parsing.names import as_named_in
from treepolicy.policy.provenance import Provenance
from treepolicy.policy.schema import MAX_COLUMNS, Schema
from treepolicy.policy.signals.scope import (
    Signal,
    parse_signals,
    read_signals,
    signal_scope,
    spelled,
)

_DECLARATIONS = ("observation", "input", "actions", "output", "outputs")
_DTYPES = ("float32", "float64")


class HeaderParser:
    """Takes the header's statements one by one. `numbers` are those that have a name."""

    def __init__(self, numbers: Mapping[str, float]) -> None:
        self.provenance = Provenance()
        self.shares_leaves = False
        # An expression is parsed once the features and the actions are known.
        self.signal_statements: dict[str, Statement] = {}
        self._signals: list[Signal] = []
        self._numbers, self._scope = numbers, Scope.of_constants(numbers)
        self._action_lines = ActionLines(self._scope)
        self._dtype: Any = None
        self._changes: dict[str, Any] = {}
        self._features: list[Feature] = []
        self._n_categories = 0
        self._layout: dict[str, Any] = {}
        self._seen: dict[str, Statement] = {}

    def read(self, statement: Statement) -> bool:
        """False if the statement is no part of a header."""
        readers = {
            "environment": self._environment,
            "observation": self._observation,
            "input": self._input,
            "inputs": self._inputs,
            "signal": self._signal,
            "step": self._step,
            "actions": self._action_lines.read_actions,
            "output": self._action_lines.read_output,
            "outputs": self._action_lines.read_layout,
            "mask": self._mask,
            "leaves": self._leaves,
        }
        if not statement.starts_with(*readers):
            return False
        word = statement.take()
        if word.value in self._seen and not word.matches("input", "signal", "output"):
            raise statement.error(f"there is already a line that starts with '{word.value}'.", word)
        self._seen[word.value] = statement
        readers[word.value](statement)
        statement.finish()
        return True

    def schema(self) -> Schema | None:
        """None if the header leaves the features and actions to an environment."""
        lines = [statement for word, statement in self._seen.items() if word in _DECLARATIONS]
        if not lines:
            return None
        with lines[-1].locating_errors():
            if not self._features or (actions := self._action_lines.actions()) is None:
                raise InputError(
                    "A header needs its 'input' lines, and either 'actions' or 'output' lines. "
                    "Add them, or leave them all out and pass --env."
                )
        features = tuple(
            dataclasses.replace(f, dtype=f.dtype or self._dtype) for f in self._features
        )
        signals = self._with_own_signals((), features, actions)
        with lines[-1].locating_errors():
            return Schema(features, actions, signals=signals, **self._layout)

    def adapted(self, schema: Schema, others: Iterable[Statement]) -> Schema:
        """An environment's schema with these signals, and of its own those that the text needs."""
        statements = [*others, *self.signal_statements.values()]
        schema = as_named_in(statements, schema)
        named = names_in(statements) - self.signal_statements.keys()
        read = schema.signals_read([name in named for name in schema.column_names])
        needed = [schema.signals[k] for k in read]
        for signal in needed:
            if statement := self.signal_statements.get(signal.name):
                problem = "the description's signals read another of this name. Rename this one."
                raise statement.error(problem, statement.tokens[1])
        return schema.with_signals(self._with_own_signals(needed, schema.features, schema.actions))

    def signals(self, schema: Schema) -> tuple[Signal, ...]:
        return self._with_own_signals((), schema.features, schema.actions)

    def completed(self, schema: Schema) -> Schema:
        """With the mask and the length of a step, if the header has those."""
        if not self._changes:
            return schema
        with self._seen["mask" if "mask" in self._seen else "step"].locating_errors():
            return dataclasses.replace(schema, **self._changes)

    def _with_own_signals(
        self, earlier: Sequence[Signal], features: Sequence[Feature], actions: Actions
    ) -> tuple[Signal, ...]:
        """With each named number's value in place of its name."""
        if not self._signals:
            return tuple(earlier)
        for feature in features:
            if (statement := self.signal_statements.get(feature.name)) and not feature.excluded:
                problem = "a feature has this name. Choose another, or exclude the feature."
                raise statement.error(problem, statement.tokens[1])
        parse_signals(earlier, scope := signal_scope(features, actions))
        scope.add_constants(self._numbers)
        trees = read_signals(self.signal_statements, scope)
        return spelled([*earlier, *self._signals], trees, signal_scope(features, actions))

    def _signal(self, statement: Statement) -> None:
        token, name = statement.peek(), statement.name("the signal's name")
        if name in self.signal_statements or name in self._numbers:
            what = "param or const" if name in self._numbers else "signal"
            raise statement.error(f"there is already a {what} '{name}'.", token)
        unit = statement.name("a unit in quotes") if statement.accept("in") else ""
        if not statement.accept("="):
            raise statement.expected("'=', as in 'signal speed = change(position)'")
        self._signals.append(Signal(name, "", unit, statement.take_note()))
        self.signal_statements[name] = dataclasses.replace(statement)
        statement.position = len(statement.tokens)

    def _environment(self, statement: Statement) -> None:
        fields: dict[str, Any] = {"env": statement.name("the environment's id in quotes")}
        if statement.accept("with"):
            if statement.peek().kind != "json" and not statement.peek().matches("unknown"):
                raise statement.expected('arguments such as {"gravity": -5}')
            token = statement.take()
            fields["env_kwargs"] = token.value if token.kind == "json" else None
        if statement.accept("for"):
            fields["max_episode_steps"] = _positive(statement)
            statement.expect("steps")
        if statement.accept("using"):
            fields["gym_packages"] = tuple(statement.listed(statement.name))
        if statement.accept("wrapped"):

            def wrapper() -> Any:
                is_json = statement.peek().kind == "json"
                return statement.take().value if is_json else statement.name("a wrapper in quotes")

            fields["env_wrapper"] = tuple(statement.listed(wrapper))
        if statement.accept("stacking"):
            fields["frame_stack"] = _positive(statement)
            statement.expect("frames")
        if not statement.is_finished:
            raise statement.expected(
                "'with', 'for', 'using', 'wrapped' or 'stacking', after the id in quotes"
            )
        self.provenance = Provenance(**fields)

    def _observation(self, statement: Statement) -> None:
        container = statement.expect("array", "tuple", "dict").value

        def part() -> Part:
            key = statement.key() if container == "dict" else None
            return Part(statement.shape(), key)

        self._layout = {"container": container, "parts": tuple(statement.listed(part))}

    def _input(self, statement: Statement) -> None:
        fields: dict[str, Any] = {"name": statement.name()}
        while not statement.is_finished:
            word = statement.expect(
                "in", "from", "to", "as", "clamped", "excluded", "starting", "inferred", "digit"
            )
            if word.matches("in"):
                fields["unit"] = statement.name("a unit in quotes")
            elif word.matches("from", "to"):
                fields["low" if word.matches("from") else "high"] = self._bound(statement)
            elif word.matches("clamped"):
                low, _, high = (
                    self._bound(statement),
                    statement.expect("to"),
                    self._bound(statement),
                )
                fields["clamp"] = (low, high)
            elif word.matches("excluded", "inferred"):
                fields[word.value] = True
            elif word.matches("digit"):
                statement.expect("of")
                fields["digit_of"] = statement.name("the name of a state")
            elif word.matches("starting"):
                statement.expect("at")
                fields["start"] = statement.integer()
            elif dtype := statement.accept(*_DTYPES):
                fields["dtype"] = dtype.value
            else:
                fields["kind"] = statement.expect(*get_args(Kind), *_DTYPES).value
                fields |= self._categories(statement) if fields["kind"] == "category" else {}
        with statement.locating_errors():
            self._features.append(Feature(**fields))

    def _categories(self, statement: Statement) -> dict[str, Any]:
        if statement.peek().matches("("):
            return {"categories": tuple(statement.bracketed(statement.label))}
        token = statement.peek()
        first, _, last = statement.integer(), statement.expect("to"), statement.integer()
        self._n_categories += max(last - first + 1, 0)
        if last < first or self._n_categories > MAX_COLUMNS:
            raise statement.error(f"a policy has 1 to {MAX_COLUMNS:,} categories.", token)
        return {"categories": tuple(map(str, range(first, last + 1))), "start": first}

    def _mask(self, statement: Statement) -> None:
        self._changes["masked"] = bool(statement.expect("required"))

    def _step(self, statement: Statement) -> None:
        self._changes["step_seconds"] = read_number(statement, self._scope)
        statement.expect("seconds", "second")

    def _inputs(self, statement: Statement) -> None:
        statement.expect("as")
        self._dtype = statement.expect(*_DTYPES).value

    def _bound(self, statement: Statement) -> float:
        token, value = statement.peek(), read_number(statement, self._scope, finite=False)
        if math.isinf(value):
            raise statement.error("leave out a bound that is infinite.", token)
        return value

    def _leaves(self, statement: Statement) -> None:
        self.shares_leaves = bool(statement.expect("shared"))


def _positive(statement: Statement) -> int:
    token, value = statement.peek(), statement.integer()
    if value < 1:
        raise statement.error("this must be at least 1.", token)
    return value
