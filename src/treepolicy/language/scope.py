"""The names that an expression may use, and what each stands for."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from treepolicy.language.expression import Expression, apply, number


@dataclass(frozen=True)
class Variable:
    """What is known of a feature, a signal or an action.

    In a linear sum it is one `column`, or from there onwards one for each of its `labels`; an
    excluded feature has -1. `may_be_flag` marks what is only thought to be 0 or 1.
    `threshold` gives the number that `variable > literal` really compares with.
    """

    name: str
    labels: Mapping[str, int] = field(default_factory=dict)
    column: int = -1
    is_flag: bool = False
    may_be_flag: bool = False
    is_setting: bool = False
    threshold: Callable[[float], float] = float


class Digit(NamedTuple):
    """An input that is `low + state // place % size`, where the state is this `entry`."""

    entry: int
    place: int
    size: int
    low: int


class Scope:
    """A name hides an earlier one. `signals` holds the tree of each signal that was added.

    The scope of a signal's own text is `in_signal`. A decoded state is a sum of its `digits`.
    """

    def __init__(self, *, in_signal: bool = False) -> None:
        self.in_signal = in_signal
        self.names: dict[str, Expression] = {}
        self.variables: dict[Expression, Variable] = {}
        self.signals: list[Expression] = []
        self.digits: dict[str, dict[Expression, Digit]] = {}
        self.action_names: list[str] = []

    @classmethod
    def of_constants(cls, constants: Mapping[str, float]) -> Self:
        scope = cls()
        scope.add_constants(constants)
        return scope

    def add(self, place: Expression, variable: Variable) -> None:
        self.names[variable.name], self.variables[place] = place, variable

    def add_actions(self, variables: Iterable[Variable]) -> None:
        for index, variable in enumerate(variables):
            self.add(Expression("action", index=index), variable)
            self.action_names.append(variable.name)

    def add_signal(self, tree: Expression, variable: Variable) -> None:
        self.add(Expression("signal", index=len(self.signals)), variable)
        self.signals.append(tree)

    def add_digit(self, state: str, place: Expression, digit: Digit) -> None:
        """The state has its own name too, so that `state is 14` asks about all its digits."""
        shifted = apply("-", place, number(digit.low)) if digit.low else place
        term = apply("*", number(digit.place), shifted)
        self.names[state] = apply("+", self.names[state], term) if state in self.digits else term
        self.digits.setdefault(state, {})[place] = digit

    def add_constants(self, constants: Mapping[str, float]) -> None:
        self.names |= {name: number(value) for name, value in constants.items()}

    def origin(self, tree: Expression) -> Variable:
        """The variable whose values it takes, now or from an earlier step; else a blank one."""
        if tree.op in ("previous", "delay"):
            return self.origin(tree.operands[0])
        if tree.op == "signal":
            return self.origin(self.signals[tree.index])
        return Variable("") if tree.operands else self.variables.get(tree, Variable(""))

    def literal(self, tree: Expression, relation: str, value: float) -> float:
        """What `tree RELATION value` really compares with: a float32 ties with its literal."""
        while tree.op == "abs":
            tree = tree.operands[0]
        threshold = self.origin(tree).threshold
        above, below = threshold(value), -threshold(-value)
        if relation in ("==", "!="):
            return above if above != value else below
        return above if relation in (">", "<=") else below
