"""The tree that every expression is parsed to, in rules, signals, claims and limits alike."""

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

COMPARISONS = (">", ">=", "<", "<=", "==", "!=")
TRUTH_OPS = (*COMPARISONS, "and", "or", "not")
MEMORY_OPS = ("previous", "delay", "change", "smooth", "integral", "steps_since_change")
NAMED_OPS = ("input", "signal", "action")


@dataclass(frozen=True)
class Expression:
    """An operation on `operands`, a `number` with its `value`, or a place with its `index`.

    As written, a place is an `input` after its clamp, an earlier `signal`, or one number of the
    `action`. In a `Program` it is a raw `input`, a `value`, a `state` or an `action`.
    `at` is its offset in the text, for errors, and `size` its number of nodes.
    """

    op: str
    operands: tuple["Expression", ...] = ()
    value: float = 0.0
    index: int = 0
    at: int = field(default=0, compare=False, repr=False)
    size: int = field(init=False, compare=False, repr=False)
    is_constant: bool = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        is_pure = self.op not in MEMORY_OPS if self.operands else self.op == "number"
        is_constant = is_pure and all(operand.is_constant for operand in self.operands)
        object.__setattr__(self, "is_constant", is_constant)
        object.__setattr__(self, "size", 1 + sum(operand.size for operand in self.operands))

    def walk(self) -> Iterator["Expression"]:
        """Itself and all below it, parents first."""
        waiting = [self]
        while waiting:
            yield (node := waiting.pop())
            waiting += reversed(node.operands)

    @property
    def reads_action(self) -> bool:
        """Whether it needs this step's action, and so is known only after the decision."""
        waiting = [self]
        for node in waiting:  # Grows as it goes: a rule's sum is too deep for recursion.
            waiting += () if node.op in MEMORY_OPS else node.operands
        return any(node.op == "action" for node in waiting)

    @property
    def meaning(self) -> object:
        """The tree in plain values, for a hash."""
        return self.op, self.value, self.index, [operand.meaning for operand in self.operands]


def number(value: float, at: int = 0) -> Expression:
    return Expression("number", value=float(value) + 0.0, at=at)


def apply(op: str, *operands: Expression, at: int = 0) -> Expression:
    return Expression(op, operands, at=at)


def chained(op: str, operands: Iterable[Expression], at: int = 0) -> Expression:
    """As in `a + b + c`, from the left."""
    return functools.reduce(functools.partial(apply, op, at=at), operands)


def unchained(tree: Expression, *ops: str) -> list[tuple[str, Expression]]:
    """The operands of a chain of these operations, each with the one before it.

    It does not recurse, since a rule's sum may have thousands of terms.
    """
    links = []
    while tree.op in ops:
        links.append((tree.op, tree.operands[1]))
        tree = tree.operands[0]
    return [(ops[0], tree), *reversed(links)]
