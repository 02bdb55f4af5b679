"""A signal as it is declared, and the tree that its text is parsed to."""

from collections.abc import Iterator
from dataclasses import dataclass, field

COMPARISONS = (">", ">=", "<", "<=", "==", "!=")
TRUTH_OPS = (*COMPARISONS, "and", "or", "not")
MEMORY_OPS = ("previous", "change", "smooth", "integral", "steps_since_change")
NAMED_OPS = ("input", "signal", "action")


@dataclass(frozen=True)
class Signal:
    """A named input, computed from the observation, earlier signals and the past."""

    name: str
    expression: str
    unit: str = ""
    note: str = field(default="", compare=False)


@dataclass(frozen=True)
class Expression:
    """An operation on `operands`, a `number` with its `value`, or a place with its `index`.

    As written, a place is an `input` after its clamp, an earlier `signal`, or one number of the
    `action`. In a `Program` it is a raw `input`, a `value`, a `state` or an `action`.
    """

    op: str
    operands: tuple["Expression", ...] = ()
    value: float = 0.0
    index: int = 0

    def walk(self) -> Iterator["Expression"]:
        """Itself and all below it, parents first."""
        yield self
        for operand in self.operands:
            yield from operand.walk()

    @property
    def reads_action(self) -> bool:
        """Whether it needs this step's action, and so is known only after the decision."""
        if self.op in MEMORY_OPS:
            return False
        return self.op == "action" or any(operand.reads_action for operand in self.operands)

    @property
    def meaning(self) -> object:
        """The tree in plain values, for a hash."""
        return self.op, self.value, self.index, [operand.meaning for operand in self.operands]


def number(value: float) -> Expression:
    return Expression("number", value=float(value) + 0.0)


def apply(op: str, *operands: Expression) -> Expression:
    return Expression(op, operands)
