"""Reads the lines above the rules, which `header_printing` writes."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, get_args

from treepolicy.errors import InputError
from treepolicy.language.action_lines import ActionLines
from treepolicy.language.signal_lines import SignalLines
from treepolicy.language.tokens import Statement
from treepolicy.policy.features import Feature, Kind
from treepolicy.policy.observation import Part
from treepolicy.policy.provenance import Provenance
from treepolicy.policy.schema import MAX_COLUMNS, Schema

_DECLARATIONS = ("observation", "input", "actions", "output", "outputs")


class HeaderParser:
    """Takes the header's statements one by one."""

    def __init__(self, parameters: Mapping[str, float]) -> None:
        self.provenance = Provenance()
        self.shares_leaves = False
        self.signal_lines, self._action_lines = SignalLines(parameters), ActionLines()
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
            "signal": self.signal_lines.read,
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
        signals = self.signal_lines.signals(self._features, actions)
        with lines[-1].locating_errors():
            return Schema(tuple(self._features), actions, signals=signals, **self._layout)

    def with_mask(self, schema: Schema) -> Schema:
        """If the header asks for one."""
        if "mask" not in self._seen:
            return schema
        with self._seen["mask"].locating_errors():
            return dataclasses.replace(schema, masked=True)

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
                fields["low" if word.matches("from") else "high"] = _finite(statement)
            elif word.matches("clamped"):
                low, _, high = _finite(statement), statement.expect("to"), _finite(statement)
                fields["clamp"] = (low, high)
            elif word.matches("excluded", "inferred"):
                fields[word.value] = True
            elif word.matches("digit"):
                statement.expect("of")
                fields["digit_of"] = statement.name("the name of a state")
            elif word.matches("starting"):
                statement.expect("at")
                fields["start"] = statement.integer()
            else:
                fields["kind"] = statement.expect(*get_args(Kind)).value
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
        statement.expect("required")

    def _leaves(self, statement: Statement) -> None:
        self.shares_leaves = bool(statement.expect("shared"))


def _positive(statement: Statement) -> int:
    token, value = statement.peek(), statement.integer()
    if value < 1:
        raise statement.error("this must be at least 1.", token)
    return value


def _finite(statement: Statement) -> float:
    token, value = statement.peek(), statement.bound()
    if not math.isfinite(value):
        raise statement.error("leave out a bound that is infinite.", token)
    return value
