"""The head of a `Box` action. `DiscreteActions` describes the methods that every head has."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any, ClassVar, Literal, Self, get_args

import numpy as np
from numpy.typing import NDArray

from treepolicy.errors import InputError
from treepolicy.language import Scope, Statement, read_number
from treepolicy.language.literals import format_range, quote
from treepolicy.policy.arrays import Floats, plain_floats
from treepolicy.policy.heads.base import ActionPart, Output, SingleHead
from treepolicy.policy.heads.output_rules import CURVES, OutputRule
from treepolicy.policy.names import check_names

_Signed = Literal["int8", "int16", "int32", "int64"]
_Unsigned = Literal["uint8", "uint16", "uint32", "uint64"]
DType = Literal["float16", "float32", "float64", "bool", _Signed, _Unsigned]

# Two actions agree when each number is within this share of its range of the other's.
AGREEMENT_TOLERANCE = 0.1
# tanh(2) is 0.96, so little of the action's range lies beyond.
_TANH_REACH = 2.0
# Environments write "unbounded" as infinity, or as the largest number that the type holds.
_UNBOUNDED_FROM = 1e30
_WIDEST_WHOLE_NUMBERS = (-(2**63), -(2**31), 2**31 - 1, 2**32 - 1, 2**63 - 1, 2**64 - 1)
# The fields with an entry for each number, and the entry that says nothing.
_BLANKS = {"names": "", "low": None, "high": None, "units": ""}


@dataclass(frozen=True)
class ContinuousActions(SingleHead):
    """A leaf's output `y` becomes `y`, `clip(y, low, high)` or `low + (tanh(y) + 1) * half`,
    where `half = (high - low) / 2`. The result is cast to `dtype` and laid out as `shape`.
    For a `dtype` of whole numbers it is first rounded, halves to even, and then clipped.
    A bound of None is infinite, which `tanh` does not allow.
    """

    names: tuple[str, ...]
    rule: OutputRule = "identity"
    low: tuple[float | None, ...] | None = None
    high: tuple[float | None, ...] | None = None
    units: tuple[str, ...] | None = None
    shape: tuple[int, ...] | None = None
    dtype: DType = "float64"
    kind: Literal["continuous"] = "continuous"

    parts: ClassVar[tuple[ActionPart, ...]] = (ActionPart("box"),)

    def __post_init__(self) -> None:
        check_names(self.names, "action")
        size = len(self.names)
        given = [field for field in (self.low, self.high, self.units) if field is not None]
        if size == 0 or any(len(field) != size for field in given):
            raise InputError("Every action needs one name, and one of each bound and unit.")
        shape = (size,) if self.shape is None else self.shape
        if math.prod(shape) != size or min(shape, default=1) < 1:
            raise InputError(f"The shape {self.shape} does not hold {size} actions.")
        if self.rule != "identity" and self.low is None and self.high is None:
            raise InputError(f"The output rule '{self.rule}' needs finite action bounds.")
        for side, infinity in (("low", -math.inf), ("high", math.inf)):
            ends = tuple(None if end == infinity else end for end in getattr(self, side) or ())
            object.__setattr__(self, side, ends if ends.count(None) < len(ends) else None)
        if self.curve and not self.is_bounded:
            raise InputError(f"The output rule '{self.rule}' needs finite action bounds.")
        if self.low is None and self.high is None:
            object.__setattr__(self, "rule", "identity")
        elif self.is_whole and self.rule == "identity":
            object.__setattr__(self, "rule", "clip")  # A cast would wrap around.
        if not all(low <= high and low < math.inf and high > -math.inf for low, high in self._ends):
            raise InputError("An action's lower bound is above its upper bound.")
        if self.is_whole and (np.rint(self.bounds) != self.bounds).any():
            raise InputError(f"An action of type {self.dtype} needs whole numbers as its bounds.")

    @classmethod
    def of_space(cls, space: Any, names: tuple[str, ...]) -> Self | None:
        from gymnasium.spaces import Box  # Loading a policy is spared Gymnasium.

        if not isinstance(space, Box):
            return None
        (low, high), shape = box_bounds(space), None if len(space.shape) == 1 else space.shape
        dtype: Any = space.low.dtype.name
        return cls(names, "clip", low, high, shape=shape, dtype=dtype)

    @classmethod
    def of_line(cls, line: Statement, name: str, scope: Scope, **own: Any) -> Self:
        """One number. Those of a Box are then `joined`."""

        def dtype() -> str:
            return str(line.expect("integer", *get_args(DType)).value).replace("integer", "int64")

        fields = line.phrases(
            {
                "in": lambda: {"units": (line.name("a unit in quotes"),)},
                "from": lambda: {"low": (read_number(line, scope, finite=False),)},
                "to": lambda: {"high": (read_number(line, scope, finite=False),)},
                "as": lambda: {"dtype": dtype()},
                "unclipped": lambda: {"rule": "identity"},
                **{curve.word: partial(dict, rule=rule) for rule, curve in CURVES.items()},
            }
        )
        if "low" in fields or "high" in fields:
            fields.setdefault("rule", "clip")
        with line.locating_errors():
            return cls((name,), **fields, **own)

    def phrases(self, output: Output, *, has_terms: bool) -> list[str]:
        words = []
        if self.units and (output.unit or not any(self.units)):
            words.append(f"in {quote(output.unit)}")
        words += format_range(output.low, output.high)
        if self.rule == "identity" and (self.low or self.high):
            words.append("unclipped")
        if self.curve and not (has_terms and self.rule == "tanh"):
            words.append(self.curve.word)
        if self.dtype != "float64":
            words.append(f"as {self.dtype}")
        return words

    @cached_property
    def is_whole(self) -> bool:
        return np.dtype(self.dtype).kind != "f"

    @cached_property
    def _ends(self) -> list[tuple[float, float]]:
        """Each number's bounds. For a few numbers Python is quicker than NumPy."""
        missing = (None,) * len(self.names)
        return [
            (-math.inf if low is None else float(low), math.inf if high is None else float(high))
            for low, high in zip(self.low or missing, self.high or missing, strict=True)
        ]

    @cached_property
    def bounds(self) -> tuple[Floats, Floats]:
        low, high = map(np.array, zip(*self._ends, strict=True))
        return low, high

    @property
    def is_bounded(self) -> bool:
        """On both sides of every action."""
        return all(math.isfinite(end) for ends in self._ends for end in ends)

    @cached_property
    def _half_range(self) -> Floats:
        return (self.bounds[1] - self.bounds[0]) / 2

    def apply_rule(self, outputs: Floats) -> Floats:
        low, high = self.bounds
        if curve := self.curve:
            (outputs,) = curve.on_arrays([outputs, low, high, self._half_range])
        if self.is_whole:
            outputs = np.rint(outputs)
        # After a curve too, because rescaling can overshoot a bound by a rounding error.
        return outputs if self.rule == "identity" else np.minimum(np.maximum(outputs, low), high)

    def leaf_row(self, row: Any) -> Floats:
        values = np.asarray(row, np.float64)
        if self.curve is None:
            return values
        return np.asarray(np.vectorize(self.curve.inverse, [float])(values, *self.bounds))

    def from_rows(self, rows: Floats) -> NDArray[Any]:
        actions = (rows.clip(*_limits_of(self.dtype)) if self.is_whole else rows).astype(self.dtype)
        return actions if self.shape is None else actions.reshape(actions.shape[:-1] + self.shape)

    def from_row(self, row: Any) -> NDArray[Any]:
        return self.from_rows(np.asarray(row, np.float64))

    def decode_one(self, outputs: Any) -> NDArray[Any]:
        if self.rule != "clip" or self.shape is not None or self.is_whole:
            return self.from_rows(self.apply_rule(np.asarray(outputs)))
        pairs = zip(outputs, self._ends, strict=True)
        clipped = [low if y < low else high if y > high else y for y, (low, high) in pairs]
        return np.array(clipped, self.dtype)

    greedy = SingleHead.decode

    def __str__(self) -> str:
        low, high = (", ".join(f"{value:g}" for value in bound) for bound in self.bounds)
        kind = "whole-number" if self.is_whole else "continuous"
        return f"{len(self.names)} {kind} actions from [{low}] to [{high}]"

    @property
    def meaning(self) -> object:
        low, high = (plain_floats(tuple(bound)) for bound in self.bounds)
        return self.rule, self.low and low, self.high and high, *["whole"] * self.is_whole

    def fits(self, needed: object) -> bool:
        if not isinstance(needed, ContinuousActions) or self.size != needed.size:
            return False
        # Bounds may differ by float32's rounding, or by a little of the range, wherever that lies.
        span = np.nan_to_num(needed.bounds[1] - needed.bounds[0], posinf=0.0)
        is_close = np.isclose(self.bounds, needed.bounds, rtol=2e-7, atol=1e-5 * span + 1e-8)
        is_within = self.rule == "identity" or bool(is_close.all())
        return is_within and self.is_whole >= needed.is_whole

    def renamed(self, names: tuple[str, ...], units: tuple[str, ...]) -> Self:
        return dataclasses.replace(self, names=names, units=units if any(units) else None)

    def with_rule(self, rule: OutputRule | None) -> Self:
        """As far as its bounds allow: a curve needs them all, and `clip` one."""
        if rule is None or not (self.low or self.high):
            return self
        is_possible = rule not in CURVES or self.is_bounded
        return dataclasses.replace(self, rule=rule if is_possible else "clip")

    def encode(self, actions: Any) -> Floats:
        return self.as_rows(actions).astype(np.float64)

    def checked(self, action: Any) -> NDArray[Any]:
        values = np.array(action, dtype=np.float64 if self.is_whole else self.dtype)
        if values.size != len(self.names) or not np.isfinite(values).all():
            raise InputError(
                f"{action!r:.60} is not an action. "
                f"An action has one finite number for each of: {', '.join(self.names)}."
            )
        return self.from_rows(np.rint(values.ravel()) if self.is_whole else values.ravel())

    def parse(self, text: str) -> NDArray[Any]:
        low, high = self.bounds
        try:
            values = np.broadcast_to(np.array(text.strip("[]").split(","), float), low.shape)
        except ValueError:
            values = np.full_like(low, np.nan)
        dtype = "float64" if self.is_whole else self.dtype
        with np.errstate(over="ignore"):  # In the action's own type, 0.3 meets a bound of 0.3f.
            values, low, high = np.array([values, low, high], dtype)
        is_right = np.isfinite(values) & (low <= values) & (values <= high)
        if not is_right.all() or (self.is_whole and (values % 1).any()):
            ranges = zip(self.names, low, high, strict=True)
            each = "a whole number " * self.is_whole
            wanted = ", ".join(f"{name} {each}from {a:g} to {b:g}" for name, a, b in ranges)
            raise InputError(f"'{text}' must give, with commas between them: {wanted}.")
        return self.checked(values)

    def perturbed(self, actions: Any, amount: float, rng: np.random.Generator) -> Any:
        """With Gaussian noise, whose deviation is `amount` of half the range."""
        low, high = self.bounds
        deviation = amount * np.where(np.isfinite(high - low), self._half_range, 1.0)
        lead = np.shape(actions)[: np.ndim(actions) - self.from_row(np.zeros(self.size)).ndim]
        noisy = rng.normal(np.reshape(actions, (*lead, self.size)), deviation)
        return self.from_rows(np.clip(np.rint(noisy) if self.is_whole else noisy, low, high))

    def targets(self, outputs: Floats, teacher: object, softness: float) -> tuple[Floats, Floats]:
        """Under a Gaussian policy the gap in log probability is the squared distance to the
        farthest action allowed, here in half ranges so that units do not matter. Unbounded actions
        have no worst one, so all their gaps are equal.
        """
        assert isinstance(teacher, ContinuousActions)
        low, high = self.bounds
        wanted = teacher.apply_rule(outputs).clip(low, high)
        gaps = ((np.maximum(wanted - low, high - wanted) / self.unit_scales[1]) ** 2).sum(axis=1)
        return self.before_rule(wanted), gaps if np.isfinite(gaps).all() else np.ones(len(gaps))

    def before_rule(self, actions: Floats) -> Floats:
        """Leaf outputs that the output rule turns into `actions`, or nearly so at a bound."""
        if self.rule != "tanh":
            return self.leaf_row(actions)
        limit = np.tanh(_TANH_REACH)
        return np.asarray(np.arctanh(self.in_unit_range(actions).clip(-limit, limit)))

    def in_unit_range(self, actions: Floats) -> Floats:
        low, high = self.bounds
        return 2 * (actions - low) / np.where(high > low, high - low, 1.0) - 1

    def agreement(self, ours: Any, theirs: Any) -> dict[str, float]:
        ours, theirs, (low, high) = self.encode(ours), self.encode(theirs), self.bounds
        span = np.where(np.isfinite(high - low), high - low, np.ptp(theirs, axis=0))
        errors = np.abs(ours - theirs)
        return {
            "agreement": float(np.mean(errors <= AGREEMENT_TOLERANCE * span)),
            "mean_action_error": float(errors.mean()),
        }

    def as_rows(self, actions: Any) -> NDArray[Any]:
        return np.reshape(actions, (-1, len(self.names)))


def joined(numbers: Sequence[Any], shape: tuple[int, ...] | None) -> ContinuousActions:
    """One head of these, which have a number each. One without bounds takes the others' rule."""
    model: ContinuousActions = next((one for one in numbers if one.low or one.high), numbers[0])
    shared = ["kind", *(f.name for f in dataclasses.fields(model) if f.name not in _BLANKS)]
    for one, field in itertools.product(numbers, shared):
        is_free = field == "rule" and not (one.low or one.high)
        if not is_free and getattr(one, field) != getattr(model, field):
            raise InputError(
                f"'{one.names[0]}' and '{model.names[0]}' differ in their {field}, which must be "
                "the same on every 'output' line of one Box."
            )
    entries: dict[str, Any] = {
        field: tuple((getattr(one, field) or [blank])[0] for one in numbers)
        for field, blank in _BLANKS.items()
        if any(getattr(one, field) for one in numbers)
    }
    return dataclasses.replace(model, shape=shape, **entries)


def box_bounds(box: Any) -> list[tuple[float | None, ...]]:
    """The lows and the highs of a Gymnasium Box, with None for an open end."""
    widest = _WIDEST_WHOLE_NUMBERS if box.low.dtype.kind in "iu" else ()
    return [
        tuple(None if abs(end) >= _UNBOUNDED_FROM or end in widest else float(end) for end in ends)
        for ends in (box.low.ravel().tolist(), box.high.ravel().tolist())
    ]


@cache
def _limits_of(dtype: DType) -> tuple[float, float]:
    """The least and the greatest float64 that a type of whole numbers holds."""
    if dtype == "bool":
        return 0.0, 1.0
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    return float(least), math.nextafter(most, 0) if float(most) > most else float(most)
