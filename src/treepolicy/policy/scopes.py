"""The names that rules and claims may use, and the columns and signals that those stand for."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache

from treepolicy.errors import InputError
from treepolicy.language import Expression, Scope, Source, Statement, Variable
from treepolicy.language.conditions import Condition
from treepolicy.language.linear import Sum, nonlinear_parts, to_condition, to_sum
from treepolicy.language.parameters import take_constants
from treepolicy.language.parser import MAX_SIGNAL_SIZE, read_arithmetic, read_expression
from treepolicy.language.printer import format_expression
from treepolicy.policy.schema import Schema
from treepolicy.policy.signals.scope import Signal, add_features, signal_scope, spelled, variable_of

Reader = Callable[[Statement, Scope], Expression]


def _rule_scope(schema: Schema) -> Scope:
    scope = Scope()
    scope.add_actions(Variable(output.name, output.choices) for output in schema.actions.outputs)
    first = {column.source: index for index, column in reversed(list(enumerate(schema.columns)))}
    _add_sources(scope, schema, (first.get(source, -1) for source in range(len(schema.sources))))
    return scope


def claim_scope(schema: Schema, part: str = "then") -> Scope:
    """Every feature has columns, excluded or not. Then come the signals', and then the action's.

    Where a feature and an action share a name, it is the feature in the `part` "when".
    """
    widths = [len(feature.categories) or 1 for feature in schema.sources]
    widths += [len(output.choices) or 1 for output in schema.actions.outputs]
    columns = itertools.accumulate(widths, initial=0)
    scope = Scope()
    _add_sources(scope, schema, columns)
    features = dict(scope.names)
    scope.add_actions(Variable(o.name, o.choices, next(columns)) for o in schema.actions.outputs)
    if part == "when":
        scope.names |= features
    # A signal may have taken the name of a feature.
    for index, feature in enumerate(schema.signals_as_inputs.features[: len(schema.features)]):
        scope.names.setdefault(feature.name, Expression("input", index=index))
    return scope


def _add_sources(scope: Scope, schema: Schema, columns: Iterator[int]) -> None:
    add_features(scope, schema.features, columns)
    for tree, feature in zip(schema.expressions, schema.signal_features, strict=True):
        scope.add_signal(tree, variable_of(feature, next(columns)))


def with_signals_for(
    schema: Schema, trees: Iterable[Expression], *, is_equation: bool = False
) -> Schema:
    """With a signal for each part of these that is not linear, named by its text."""
    parts = [part for tree in trees for part in nonlinear_parts(tree, is_equation=is_equation)]
    if any(part.size > MAX_SIGNAL_SIZE for part in parts):
        raise InputError("a part that is not linear is too long. Make it several signals.")
    new = [p for p in dict.fromkeys(parts) if p not in schema.expressions and not p.reads_action]
    if not new:
        return schema
    scope = signal_scope(schema.features, schema.actions)
    spelled(schema.signals, schema.expressions, scope)
    texts = (format_expression(part, scope) for part in new)
    return schema.with_signals((*schema.signals, *(Signal(text, text) for text in texts)))


def read_parts(
    statement: Statement, schema: Schema, constants: Mapping[str, float]
) -> dict[str, Expression]:
    """The "when" of a claim, if it has one, and its "then". Its title has been read."""

    def read(part: str) -> dict[str, Expression]:
        (scope := claim_scope(schema, part)).add_constants(constants)
        return {part: read_expression(statement, scope)}

    if statement.keyword not in ("when", "always"):
        raise statement.expected("'when', 'always', 'require', 'vary' or 'fallback'")
    statement.take()
    if when := read("when") if statement.keyword == "when" else {}:
        statement.accept(",")
        statement.expect("then")
    return when | read("then")


def claimed_conditions(schema: Schema, requirements: Sequence[str]) -> list[Expression]:
    """Those of the claims among these lines. Whatever checks a claim says why it does not parse."""
    trees: list[Expression] = []
    with suppress(InputError):
        constants, lines = take_constants(Source("\n".join(requirements), "").statements())
        for line in (line for line in lines if line.keyword in ("when", "always")):
            line.read_title()
            with suppress(InputError):
                trees += read_parts(line, schema, constants).values()
    return trees


@lru_cache(maxsize=256)  # A search asks it of every candidate.
def claimed_columns(schema: Schema, requirements: tuple[str, ...]) -> list[int]:
    """Of the signals that claims read, by name or by their expression."""
    nodes = [node for tree in claimed_conditions(schema, requirements) for node in tree.walk()]
    signals = [node.index for node in nodes if node.op == "signal"]
    signals += [
        schema.expressions.index(n) for n in nodes if n.operands and n in schema.expressions
    ]
    return [schema.n_feature_columns + signal for signal in signals]


class RuleNames:
    """Reads conditions and sums. Its schema gains a signal for each part that is not linear."""

    def __init__(self, schema: Schema, numbers: Mapping[str, float]) -> None:
        self._numbers = numbers
        self._use(schema)

    def condition(self, statement: Statement) -> Condition:
        tree = self._read(read_expression, statement, is_equation=False)
        return to_condition(tree, self._scope, statement)

    def sum(self, statement: Statement) -> Sum:
        tree = self._read(read_arithmetic, statement, is_equation=True)
        return to_sum(tree, self._scope, statement)

    def _read(self, read: Reader, statement: Statement, *, is_equation: bool) -> Expression:
        start, tree = statement.peek(), read(statement, self._scope)
        if tree.reads_action:
            problem = "the action is not known until the rules have decided."
            raise statement.error(f"{problem} Write previous(...) for the last one.", start)
        for node in tree.walk():
            if node.op == "input" and (feature := self.schema.features[node.index]).excluded:
                problem = f"'{feature.name}' is excluded, so no rule may read it."
                raise statement.source.error(node.at or start.start, problem)
        with statement.locating_errors():
            schema = with_signals_for(self.schema, [tree], is_equation=is_equation)
        if schema is not self.schema:
            self._use(schema)
        return tree

    def _use(self, schema: Schema) -> None:
        self.schema, self._scope = schema, _rule_scope(schema)
        self._scope.add_constants(self._numbers)
