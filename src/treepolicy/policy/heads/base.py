"""What every kind of action answers, so that a caller need not ask which kind it has."""

import itertools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from treepolicy.errors import InputError
from treepolicy.language.literals import roundings
from treepolicy.policy.arrays import Floats
from treepolicy.policy.heads.output_rules import CURVES, Curve, OutputRule
from treepolicy.policy.names import with_unit

if TYPE_CHECKING:
    from treepolicy.policy.heads import Head

Space = Literal["discrete", "multi_discrete", "multi_binary", "box"]


class Output(NamedTuple):
    """One number of an action: number `place` of its head, and number `index` of a row.

    A choice has `choices`, the environment's value for each name. A number has a `rule`.
    """

    name: str
    unit: str
    head: "Head"
    place: int
    index: int  # type: ignore[assignment]  # Hides `tuple.index`.
    choices: dict[str, int]
    low: float
    high: float
    rule: OutputRule | None
    is_whole: bool

    @property
    def label(self) -> str:
        return with_unit(self.name, self.unit)

    @property
    def curve(self) -> Curve | None:
        return self.head.curve

    def describe(self, value: float, write: Callable[[float], str]) -> str:
        """One of its values: a choice by name, and a number by `write`."""
        if self.choices:
            return self.head.describe(value, write)
        return write(int(value) if self.is_whole else value)

    def value_of(self, total: float) -> float:
        """What the output rule makes of this sum."""
        return float(self.head.apply_rule(np.full(self.head.size, total))[self.place])

    def sum_giving(self, value: float) -> float:
        """The shortest sum that the output rule turns into `value`, or else the nearest."""
        if self.curve is None:
            return value
        total = self.curve.inverse(value, self.low, self.high)
        return next((short for short in roundings(total) if self.value_of(short) == value), total)

    def is_same(self, first: float, second: float) -> bool:
        """Whether the environment would get these two numbers as one."""
        precision = np.float32 if self.head.dtype == "float32" else np.float64
        with np.errstate(over="ignore"):
            return bool(precision(first) == precision(second))


@dataclass(frozen=True)
class ActionPart:
    """One array of the action. A `multi_` space has a head for each entry of its `shape`, and the
    others have one head. `key` is its key in a Dict.
    """

    space: Space
    shape: tuple[int, ...] = ()
    key: str | int | None = None

    def __post_init__(self) -> None:
        if not self.space.startswith("multi_"):
            object.__setattr__(self, "shape", ())  # A box's shape belongs to its head.

    @property
    def n_heads(self) -> int:
        return math.prod(max(length, 0) for length in self.shape)


class BaseActions:
    """A tuple of heads. A *row* has the environment's value for each of their `outputs`."""

    noun: ClassVar[str] = "numbers"  # What its names stand for.
    is_composite: ClassVar[bool] = False
    is_regression: ClassVar[bool] = True  # Whether its leaves are `LinearLeaves`.
    can_be_masked: ClassVar[bool] = False

    if TYPE_CHECKING:  # What each kind brings. `DiscreteActions` describes them.

        @property
        def names(self) -> tuple[str, ...]: ...
        @property
        def heads(self) -> tuple["Head", ...]: ...
        @property
        def rule(self) -> OutputRule | None: ...
        def apply_rule(self, outputs: Floats) -> Floats: ...
        def from_rows(self, rows: Floats) -> Any: ...
        def as_rows(self, actions: Any) -> NDArray[Any]: ...
        def split(self, actions: Any) -> list[Any]: ...

    @property
    def curve(self) -> Curve | None:
        return CURVES.get(self.rule)

    @property
    def choices(self) -> dict[str, int]:
        return {}

    @property
    def output_names(self) -> tuple[str, ...]:
        """What each number of an action is called."""
        return self.names

    @property
    def places(self) -> dict[str, int]:
        """What the environment knows each name by."""
        return {name: place for place, name in enumerate(self.names)}

    @cached_property
    def outputs(self) -> tuple[Output, ...]:
        outputs: list[Output] = []
        for head in self.heads:
            for place, name in enumerate(head.output_names):
                unit = head.units[place] if head.units else ""
                low, high = (float(bound[place]) for bound in head.bounds)
                values = head.choices, low, high, head.rule, head.is_whole
                outputs.append(Output(name, unit, head, place, len(outputs), *values))
        return tuple(outputs)

    @cached_property
    def size(self) -> int:
        """How many numbers one action is."""
        return len(self.output_names)

    @cached_property
    def slices(self) -> list[slice]:
        """Where each head lies in a leaf's outputs, and in a row."""
        return consecutive(len(head.output_names) for head in self.heads)

    @cached_property
    def output_slices(self) -> list[slice]:
        """Where each head lies in a teacher's outputs."""
        return consecutive(len(head.names) for head in self.heads)

    @cached_property
    def is_choice(self) -> NDArray[np.bool_]:
        """For each leaf output, whether it is a class. Only the others may be tuned."""
        return np.array([bool(output.choices) for output in self.outputs])

    @cached_property
    def unit_scales(self) -> tuple[Floats, Floats]:
        """The centre and half the range of each number, so that -1 to 1 stands for its bounds.

        A range with an infinite end counts as 2 wide. A choice gets 0 and 1, and stays as it is.
        """
        low, high = np.hstack([head.bounds for head in self.heads])
        low = np.where(np.isfinite(low), low, np.where(np.isfinite(high), high - 2, -1))
        high = np.where(np.isfinite(high), high, low + 2)
        half = np.where(~self.is_choice & (high > low), (high - low) / 2, 1.0)
        return np.where(self.is_choice, 0.0, (low + high) / 2), half

    def decode(self, outputs: Any) -> Any:
        """The environment's actions for leaf outputs along the last axis."""
        return self.from_rows(self.apply_rule(np.asarray(outputs)))

    decode_rows = decode  # The same where even a class comes as a row.

    def describe(self, action: Any, write: Callable[[float], str]) -> str:
        """One of the environment's actions in words, with `write` for any number."""
        pairs = zip(self.outputs, self.as_row(action), strict=True)
        return ", ".join(f"{one.name} = {one.describe(value, write)}" for one, value in pairs)

    def as_columns(self, rows: Any) -> dict[str, Any]:
        """A batch of the environment's actions as a table's columns."""
        columns: dict[str, Any] = {}
        for head, own in zip(self.heads, self.split(rows), strict=True):
            names = {value: name for name, value in head.choices.items()}
            for name, values in zip(
                head.output_names, np.reshape(own, (-1, head.size)).T, strict=True
            ):
                columns[name] = [names[value] for value in values.tolist()] if names else values
        return columns

    def as_row(self, action: Any) -> list[float]:
        """One of the environment's actions as plain numbers. Each step of an episode may ask."""
        if type(action) is int:
            return [float(action)]
        numbers = action if type(action) is np.ndarray else self.as_rows(action)
        return list(map(float, numbers.ravel().tolist()))

    def allowed(self, masks: Any) -> NDArray[np.bool_]:
        """One mask or a batch, from the order of the environment's values to the classes'."""
        raise InputError(f"A mask needs one discrete choice, but this policy has {self}.")


class SingleHead(BaseActions):
    """A head that is the whole action, and so a tuple of one."""

    container: ClassVar[Literal["array"]] = "array"
    word: ClassVar[str] = ""  # Tells its kind in the rules: `output NAME as WORD`.

    @property
    def heads(self) -> tuple[Self]:  # type: ignore[override]  # Each subclass is a `Head`.
        return (self,)

    def with_heads(self, heads: Any) -> Self:
        head: Self = heads[0]
        return head

    def split(self, actions: Any) -> list[Any]:
        """Each head's own batch."""
        return [actions]

    def with_rule(self, rule: OutputRule | None) -> Self:
        """With this output rule, if it has one."""
        return self

    def counted_from_zero(self) -> Self:
        """The head as Stable-Baselines3 sees it."""
        return self


def consecutive(sizes: Iterable[int]) -> list[slice]:
    ends = itertools.accumulate(sizes, initial=0)
    return [slice(start, stop) for start, stop in itertools.pairwise(ends)]
