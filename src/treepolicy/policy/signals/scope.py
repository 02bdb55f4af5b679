"""Signals as they are declared: what their text may name, and its one spelling."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from treepolicy.errors import InputError
from treepolicy.language import Source, Statement, Variable, format_expression
from treepolicy.language.arithmetic import constant_value
from treepolicy.language.expression import MEMORY_OPS, Expression
from treepolicy.language.parser import read_expression
from treepolicy.language.scope import Scope
from treepolicy.language.tokens import names_in
from treepolicy.policy.features import Feature, digits_in
from treepolicy.policy.heads import Actions

MAX_SIGNALS = 200


@dataclass(frozen=True)
class Signal:
    """A named input, computed from the observation, earlier signals and the past."""

    name: str
    expression: str
    unit: str = ""
    note: str = field(default="", compare=False)

    @property
    def needs_defining(self) -> bool:
        """One that is named by its text says all there is wherever it stands."""
        return self.name != self.expression or bool(self.unit or self.note)


class Setting(Feature):
    """A `param` as an input. Unlike other inputs, it may stand where a function wants a number."""


def signal_scope(
    features: Sequence[Feature], actions: Actions, constants: Mapping[str, float] | None = None
) -> Scope:
    """Before any signal is added. A feature hides an action of the same name."""
    scope = Scope(in_signal=True)
    scope.add_actions(Variable(output.name, output.choices) for output in actions.outputs)
    add_features(scope, features, itertools.repeat(-1))
    scope.add_constants(constants or {})
    return scope


def add_features(scope: Scope, features: Sequence[Feature], columns: Iterable[int]) -> None:
    """Each takes the next of `columns` as its first."""
    for index, variable in enumerate(map(variable_of, features, columns)):
        scope.add(Expression("input", index=index), variable)
    for index, digit in digits_in(features).items():
        scope.add_digit(str(features[index].digit_of), Expression("input", index=index), digit)


def variable_of(feature: Feature, column: int) -> Variable:
    return Variable(
        feature.name,
        {label: value for value, label in enumerate(feature.categories, feature.start)},
        column,
        is_flag=feature.kind == "flag",
        may_be_flag=feature.inferred or (feature.is_numeric and feature.bounds == (0, 1)),
        is_setting=isinstance(feature, Setting),
        threshold=feature.threshold,
    )


def parse_signals(signals: Sequence[Signal], scope: Scope) -> tuple[Expression, ...]:
    """Add these to `scope`. Gives the trees of all that it then holds."""
    statements = {}
    for signal in signals:
        found = Source(signal.expression, f"The signal '{signal.name}'").statements()
        if len(found) != 1:
            raise InputError(f"The signal '{signal.name}' must be one expression, such as a - b.")
        statements[signal.name] = found[0]
    return read_signals(statements, scope)


def read_signals(statements: Mapping[str, Statement], scope: Scope) -> tuple[Expression, ...]:
    """The same, from what is left of each one's statement."""
    if len(statements) > MAX_SIGNALS:
        raise InputError(f"A policy has at most {MAX_SIGNALS} signals, not {len(statements):,}.")
    # A signal may read the excluded feature whose name it takes, and any may read such an action.
    hidden = {name: scope.names[name] for name in statements if name in scope.names}
    for index, name in enumerate(statements):
        if name not in hidden or hidden[name].op != "action":
            scope.names[name] = Expression("later", index=index)
    for name, statement in statements.items():
        scope.names[name] = hidden.get(name, scope.names[name])
        tree = read_expression(statement, scope)
        statement.finish()
        _check(tree, name, statements)
        scope.add_signal(tree, Variable(name))
    return tuple(scope.signals)


def _check(tree: Expression, name: str, statements: Mapping[str, Statement]) -> None:
    source, waiting = statements[name].source, [(tree, False)]
    while waiting:
        node, is_remembered = waiting.pop()
        waiting += ((one, is_remembered or node.op in MEMORY_OPS) for one in node.operands[::-1])
        if node.op == "later":
            later = list(statements)[node.index]
            problem = f"the signal '{later}' comes later. Declare it before '{name}'."
            if cycle := _path_between(later, name, statements):
                problem = f"the signals form a cycle: {' -> '.join([name, *cycle])}."
            raise source.error(node.at, problem)
        if node.op == "action" and not is_remembered:
            written = next(t for t in statements[name].tokens if t.start == node.at)
            raise source.error(
                node.at,
                "the action is not known until the rules have read this signal. "
                f"Write previous({statements[name].text_of(written)}) for the last one.",
            )
        if node.is_constant and (value := constant_value(node)) - value != 0:
            raise source.error(node.at, "the numbers here are too large, or give no number.")


def _path_between(start: str, goal: str, signals: Mapping[str, Statement]) -> list[str] | None:
    """Signals from `start` to `goal`, each of which names the next."""
    paths = [[start]]
    for path in paths:  # Grows as it goes: a breadth-first walk.
        if path[-1] == goal:
            return path
        statement, seen = signals[path[-1]], {known[-1] for known in paths}
        named = names_in([replace(statement, tokens=statement.tokens[statement.position :])])
        paths += [[*path, name] for name in signals if name in named and name not in seen]
    return None


def spelled(
    signals: Iterable[Signal], trees: Iterable[Expression], scope: Scope
) -> tuple[Signal, ...]:
    """Each signal with the standard text of its tree, in the names of a fresh `scope`."""
    written = []
    for signal, tree in zip(signals, trees, strict=True):
        written.append(replace(signal, expression=format_expression(tree, scope)))
        scope.add_signal(tree, Variable(signal.name))
    return tuple(written)


def with_constants(
    signals: Sequence[Signal],
    features: Sequence[Feature],
    actions: Actions,
    constants: Mapping[str, float],
) -> tuple[Signal, ...]:
    """With each constant's value in place of its name."""
    trees = parse_signals(signals, signal_scope(features, actions, constants))
    return spelled(signals, trees, signal_scope(features, actions))
