"""Reads the header's lines `signal NAME = EXPRESSION`."""

import dataclasses
from collections.abc import Mapping, Sequence

from treepolicy.language.tokens import Statement, names_in
from treepolicy.language.variables import as_named_in
from treepolicy.policy.features import Feature
from treepolicy.policy.heads import Actions
from treepolicy.policy.schema import Schema
from treepolicy.policy.signals import Signal
from treepolicy.policy.signals.parsing import read_statements, read_texts
from treepolicy.policy.signals.printing import format_expression
from treepolicy.policy.signals.scope import Scope


class SignalLines:
    """An expression is parsed once the features, the actions and the params are known."""

    def __init__(self, parameters: Mapping[str, float]) -> None:
        self.statements: dict[str, Statement] = {}
        self._declared: list[Signal] = []
        self._parameters = parameters

    def read(self, statement: Statement) -> None:
        token, name = statement.peek(), statement.name("the signal's name")
        if name in self.statements or name in self._parameters:
            what = "signal" if name in self.statements else "param"
            raise statement.error(f"there is already a {what} '{name}'.", token)
        unit = statement.name("a unit in quotes") if statement.accept("in") else ""
        if not statement.accept("="):
            raise statement.expected("'=', as in 'signal speed = change(position)'")
        self._declared.append(Signal(name, "", unit, statement.take_note()))
        self.statements[name] = dataclasses.replace(statement)
        statement.position = len(statement.tokens)

    def signals(
        self, features: Sequence[Feature], actions: Actions, earlier: Sequence[Signal] = ()
    ) -> tuple[Signal, ...]:
        """`earlier`, and then its own, with each param's value in place of its name."""
        if not self.statements:
            return tuple(earlier)
        for feature in features:
            if (statement := self.statements.get(feature.name)) and not feature.excluded:
                problem = "a feature has this name. Choose another, or exclude the feature."
                raise statement.error(problem, statement.tokens[1])
        parsed, written = Scope(features, actions), Scope(features, actions)
        read_texts(earlier, parsed)
        parsed.add_constants(self._parameters)
        read_statements(self.statements, parsed)
        signals = []
        for signal, tree in zip([*earlier, *self._declared], parsed.expressions, strict=True):
            signals.append(dataclasses.replace(signal, expression=format_expression(tree, written)))
            written.add_signal(signal.name, tree)
        return tuple(signals)

    def added_to(self, schema: Schema, rules: Sequence[Statement]) -> Schema:
        """An environment's schema with these signals, and of its own those that the text needs."""
        statements = [*rules, *self.statements.values()]
        schema = as_named_in(statements, schema)
        named = names_in(statements) - self.statements.keys()
        needed = schema.signals_read([name in named for name in schema.column_names])
        for name in (schema.signals[k].name for k in needed):
            if statement := self.statements.get(name):
                problem = "the description's signals read another of this name. Rename this one."
                raise statement.error(problem, statement.tokens[1])
        signals = self.signals(schema.features, schema.actions, [schema.signals[k] for k in needed])
        return schema.with_signals(signals)
