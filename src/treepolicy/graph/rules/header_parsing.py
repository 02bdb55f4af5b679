"""Reads the lines above the rules, which `header_printing` writes."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any, get_args

from treepolicy.errors import InputError
from treepolicy.graph.features import Feature, Kind
from treepolicy.graph.heads import Actions, ContinuousActions, DiscreteActions
from treepolicy.graph.provenance import Provenance
from treepolicy.graph.rules.tokens import Statement
from treepolicy.graph.schema import MAX_COLUMNS, Part, Schema


class HeaderParser:
    """Takes the header's statements one by one."""

    def __init__(self) -> None:
        self.provenance = Provenance()
        self.shares_leaves = False
        self._features: list[Feature] = []
        self._n_categories = 0
        self._layout: dict[str, Any] = {}
        self._actions: DiscreteActions | None = None
        self._outputs: list[dict[str, Any]] = []
        self._shape: tuple[int, ...] | None = None
        self._seen: dict[str, Statement] = {}

    def read(self, statement: Statement) -> bool:
        """False if the statement is no part of a header."""
        readers = {
            "environment": self._environment,
            "observation": self._observation,
            "input": self._input,
            "actions": self._discrete,
            "output": self._output,
            "outputs": self._output_shape,
            "leaves": self._leaves,
        }
        # Alone or before `=`, the word is the name of an action.
        if len(statement.tokens) == 1 or statement.peek(1).matches("="):
            return False
        if not (word := statement.accept(*readers)):
            return False
        if word.value in self._seen and not word.matches("input", "output"):
            raise statement.error(f"there is already a line that starts with '{word.value}'.", word)
        self._seen[word.value] = statement
        readers[word.value](statement)
        statement.finish()
        return True

    def schema(self) -> Schema | None:
        """None if the header leaves the features and actions to an environment."""
        lines = [s for word, s in self._seen.items() if word not in ("environment", "leaves")]
        if not lines:
            return None
        with _errors_at(lines[-1]):
            if not self._features or bool(self._actions) == bool(self._outputs):
                raise InputError(
                    "A header needs its 'input' lines, and either 'actions' or 'output' lines. "
                    "Add them, or leave them all out and pass --env."
                )
            return Schema(
                tuple(self._features), self._actions or self._continuous(), **self._layout
            )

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
            key: str | int | None = None
            if container == "dict":
                is_text = statement.peek().kind in ("word", "quoted")
                key = statement.name() if is_text else statement.integer()
            return Part(tuple(statement.bracketed(statement.integer)), key)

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
        with _errors_at(statement):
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

    def _discrete(self, statement: Statement) -> None:
        values: list[int] = []

        def action() -> str:
            name = statement.name("the name of an action")
            following = values[-1] + 1 if values else 0
            values.append(statement.integer() if statement.accept("=") else following)
            return name

        names = tuple(statement.listed(action))
        with _errors_at(statement):
            self._actions = DiscreteActions(names, tuple(values))

    def _output(self, statement: Statement) -> None:
        fields: dict[str, Any] = {"name": statement.name()}
        while not statement.is_finished:
            word = statement.expect("in", "from", "to", "as", "unclipped").value
            if word == "in":
                fields[word] = statement.name("a unit in quotes")
            elif word == "as":
                fields[word] = statement.expect("float32", "float64").value
            else:
                fields[word] = word == "unclipped" or statement.bound()
        self._outputs.append(fields)

    def _output_shape(self, statement: Statement) -> None:
        statement.expect("shaped")
        self._shape = tuple(statement.bracketed(statement.integer))

    def _leaves(self, statement: Statement) -> None:
        self.shares_leaves = bool(statement.expect("shared"))

    def _continuous(self) -> Actions:
        def each(word: str, default: Any = None) -> Any:
            is_given = any(word in output for output in self._outputs)
            return (
                tuple(output.get(word, default) for output in self._outputs) if is_given else None
            )

        for word in ("as", "unclipped"):
            if len(set(each(word) or ())) > 1:
                raise InputError(f"'{word}' must be the same on every 'output' line.")
        low, high = each("from", -math.inf), each("to", math.inf)
        return ContinuousActions(
            names=each("name"),
            rule="clip" if (low or high) and not each("unclipped") else "identity",
            low=low,
            high=high,
            units=each("in", ""),
            shape=self._shape,
            dtype=self._outputs[0].get("as", "float64"),
        )


@contextlib.contextmanager
def _errors_at(statement: Statement) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise statement.error(str(error), statement.tokens[0]) from error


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
