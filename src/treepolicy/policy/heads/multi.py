"""Several heads that make one action: `MultiDiscrete`, `MultiBinary`, or a flat Tuple or Dict."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Literal, Self, get_args

import numpy as np
from numpy.typing import NDArray

from treepolicy.errors import InputError
from treepolicy.policy.arrays import Floats
from treepolicy.policy.heads.base import ActionPart, BaseActions, consecutive
from treepolicy.policy.heads.continuous import ContinuousActions
from treepolicy.policy.heads.discrete import DiscreteActions
from treepolicy.policy.heads.output_rules import OutputRule
from treepolicy.policy.names import check_names

# Every kind. A new one extends the choice or the numbers, with a `kind` and a `word` of its own.
Head = DiscreteActions | ContinuousActions
KINDS = {kind.word: kind for kind in get_args(Head)}

MAX_HEADS = 256


@dataclass(frozen=True)
class MultiActions(BaseActions):
    """A leaf has an output for each choice, which is its class, and one for each number.

    A *row* has the same layout, with the environment's values. Teacher outputs are those of the
    heads, side by side. `DiscreteActions` describes the methods that every kind has.
    """

    heads: tuple[Head, ...]
    container: Literal["array", "tuple", "dict"]
    parts: tuple[ActionPart, ...]
    kind: Literal["multi"] = "multi"

    noun: ClassVar[str] = "heads"
    is_composite: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if not 0 < len(self.heads) <= MAX_HEADS:
            raise InputError(f"An action has 1 to {MAX_HEADS} heads, not {len(self.heads):,}.")
        object.__setattr__(self, "heads", tuple(map(_without_flat_shape, self.heads)))
        check_names(self.names, "action")
        counts = [part.n_heads for part in self.parts]
        is_array = self.container == "array"
        if sum(counts) != len(self.heads) or 0 in counts or (is_array and len(counts) > 1):
            raise InputError(f"The action's parts do not hold its {len(self.heads)} heads.")
        keys = {part.key for part in self.parts}
        has_keys = None not in keys and len(keys) == len(counts)
        if not (has_keys if self.container == "dict" else keys == {None}):
            raise InputError("Each part of a Dict action needs a key of its own, and no others do.")
        for part, heads, _ in self._layout:
            for head in heads:
                is_flag = set(head.choices.values()) == {0, 1}
                fits = {"box": not head.choices, "multi_binary": is_flag}
                if not fits.get(part.space, head.choices):
                    raise InputError(f"'{head.output_names[0]}' does not fit a {part.space} part.")

    def __str__(self) -> str:
        return f"{len(self.heads)} heads ({'; '.join(map(str, self.heads))})"

    @cached_property
    def names(self) -> tuple[str, ...]:
        """Of the leaf outputs."""
        return tuple(name for head in self.heads for name in head.output_names)

    @property
    def meaning(self) -> object:
        parts = [(part.space, list(part.shape), part.key) for part in self.parts]
        return self.container, parts, [head.meaning for head in self.heads]

    @property
    def rule(self) -> OutputRule | None:
        """That of the first head whose numbers are kept in bounds."""
        return next((head.rule for head in self.heads if head.rule not in (None, "identity")), None)

    @cached_property
    def bounds(self) -> tuple[Floats, Floats]:
        low, high = np.hstack([head.bounds for head in self.heads])
        return low, high

    def with_heads(self, heads: Iterable[Head]) -> Self:
        return dataclasses.replace(self, heads=tuple(heads))

    def fits(self, needed: object) -> bool:
        return (
            isinstance(needed, MultiActions)
            and (self.container, self.parts) == (needed.container, needed.parts)
            and all(ours.fits(its) for ours, its in zip(self.heads, needed.heads, strict=True))
        )

    def renamed(self, names: tuple[str, ...], units: tuple[str, ...]) -> Self:
        """With a name and a unit for each leaf output."""
        return self.with_heads(
            dataclasses.replace(head, name=names[at.start])
            if head.choices
            else head.renamed(names[at], units[at])
            for head, at in zip(self.heads, self.slices, strict=True)
        )

    def with_rule(self, rule: OutputRule | None) -> Self:
        return self.with_heads(head.with_rule(rule) for head in self.heads)

    def counted_from_zero(self) -> Self:
        return self.with_heads(head.counted_from_zero() for head in self.heads)

    def apply_rule(self, outputs: Floats) -> Floats:
        own = [head.apply_rule(outputs[..., at]) for head, at in self._with(self.slices)]
        return np.concatenate(own, axis=-1)

    def leaf_row(self, row: Any) -> Floats:
        return np.concatenate([head.leaf_row(row[at]) for head, at in self._with(self.slices)])

    def decode_one(self, outputs: Any) -> Any:
        return self.from_row(self.apply_rule(np.asarray(outputs)))

    def greedy(self, outputs: Floats) -> Any:
        batch = np.atleast_2d(outputs)
        rows = self._joined(h.greedy(batch[:, at]) for h, at in self._with(self.output_slices))
        return self.from_rows(rows) if np.ndim(outputs) > 1 else self.from_row(rows[0])

    def encode(self, actions: Any) -> Floats:
        return np.hstack([head.encode(own) for head, own in self._with(self.split(actions))])

    def checked(self, action: Any) -> Any:
        row: list[float] = []
        for (part, heads, _), value in zip(self._layout, self._values(action), strict=True):
            own = np.array(value, dtype=object).ravel().tolist() if part.shape else [value]
            if len(own) != len(heads):
                raise self._not_an_action(action)
            for head, one in zip(heads, own, strict=True):
                row += np.ravel(head.checked(one)).tolist()
        return self.from_row(row)

    def parse(self, text: str) -> Any:
        """The outputs in order, as in `on,0.5`, or by name, as in `speed=0.5,enable=on`."""
        words = [word.strip() for word in text.strip("[]()").split(",")]
        pairs = [word.partition("=") for word in words]
        named = {name.strip(): value.strip() for name, equals, value in pairs if equals}
        if len(words) != self.size or (named and named.keys() != set(self.names)):
            wanted = ", ".join(self.names)
            raise InputError(f"'{text}' must give, with commas between them: {wanted}.")
        words = [named[name] for name in self.names] if named else words
        values = (head.parse(",".join(words[at])) for head, at in self._with(self.slices))
        return self.from_row(self._joined(values)[0])

    def perturbed(self, actions: Any, amount: float, rng: np.random.Generator) -> Any:
        noisy = (head.perturbed(own, amount, rng) for head, own in self._with(self.split(actions)))
        rows = self._joined(noisy)
        return self.from_row(rows[0]) if self._is_one(actions) else self.from_rows(rows)

    def targets(self, outputs: Floats, teacher: object, softness: float) -> tuple[Floats, Floats]:
        """The heads are independent, so their gaps in log probability add up."""
        assert isinstance(teacher, MultiActions)
        each = zip(self.heads, teacher.heads, self.output_slices, strict=True)
        pairs = [head.targets(outputs[:, at], its, softness) for head, its, at in each]
        return np.hstack([targets for targets, _ in pairs]), np.sum([g for _, g in pairs], axis=0)

    def agreement(self, ours: Any, theirs: Any) -> dict[str, float]:
        """Each measure's mean over the heads that have it."""
        each = zip(self.heads, self.split(ours), self.split(theirs), strict=True)
        scores = [head.agreement(first, second) for head, first, second in each]
        keys = dict.fromkeys(key for score in scores for key in score)
        return {key: float(np.mean([s[key] for s in scores if key in s])) for key in keys}

    def as_rows(self, actions: Any) -> Floats:
        """From one action, a list of them, a batched Dict or Tuple, or rows."""
        if self._is_container(actions):
            pairs = zip(self._layout, self._values(actions), strict=True)
            arrays = [np.reshape(value, (-1, at.stop - at.start)) for (_, _, at), value in pairs]
            return np.hstack(arrays, dtype=np.float64)
        if np.iterable(actions) and self._is_container(next(iter(actions), None)):
            return np.vstack([self.as_rows(action) for action in actions])
        return np.asarray(actions, dtype=np.float64).reshape(-1, self.size)

    def split(self, actions: Any) -> list[Any]:
        rows = self.as_rows(actions)
        return [head.from_rows(rows[:, at]) for head, at in self._with(self.slices)]

    def from_rows(self, rows: Floats) -> Any:
        return self._contained(self._arrays(rows))

    def from_row(self, row: Any) -> Any:
        pairs = zip(self.parts, self._arrays(np.array([row], dtype=np.float64)), strict=True)
        values = [
            int(rows[0]) if part.space == "discrete" else rows[0, ...] for part, rows in pairs
        ]
        return self._contained(values)

    @cached_property
    def _layout(self) -> list[tuple[ActionPart, tuple[Head, ...], slice]]:
        """Each part with its heads, and where it lies in a row."""
        groups = [self.heads[at] for at in consecutive(part.n_heads for part in self.parts)]
        places = consecutive(sum(head.size for head in heads) for heads in groups)
        return list(zip(self.parts, groups, places, strict=True))

    def _with(self, each: Iterable[Any]) -> Iterator[tuple[Head, Any]]:
        return zip(self.heads, each, strict=True)

    def _joined(self, batches: Iterable[Any]) -> Floats:
        arrays = [np.reshape(batch, (-1, head.size)) for head, batch in self._with(batches)]
        return np.hstack(arrays, dtype=np.float64)

    def _arrays(self, rows: Floats) -> list[NDArray[Any]]:
        return [
            rows[:, at]
            .astype(np.int8 if part.space == "multi_binary" else np.int64)
            .reshape(len(rows), *part.shape)
            if part.shape
            else heads[0].from_rows(rows[:, at])
            for part, heads, at in self._layout
        ]

    def _contained(self, values: list[Any]) -> Any:
        if self.container == "dict":
            return {part.key: value for part, value in zip(self.parts, values, strict=True)}
        return tuple(values) if self.container == "tuple" else values[0]

    def _is_container(self, action: Any) -> bool:
        if self.container == "dict":
            return isinstance(action, Mapping)
        return self.container == "tuple" and isinstance(action, tuple)

    def _is_one(self, actions: Any) -> bool:
        if self.container != "array" and not self._is_container(actions):
            return False
        return np.ndim(self._values(actions)[0]) < self._arrays(np.zeros((1, self.size)))[0].ndim

    def _values(self, action: Any) -> list[Any]:
        """What it holds for each part."""
        if self.container == "array":
            return [action]
        if self.container == "tuple":
            if isinstance(action, tuple | list) and len(action) == len(self.parts):
                return list(action)
        elif isinstance(action, Mapping) and action.keys() == {part.key for part in self.parts}:
            return [action[part.key] for part in self.parts]
        raise self._not_an_action(action)

    def _not_an_action(self, action: Any) -> InputError:
        example = self.decode_one(np.zeros(self.size))
        return InputError(f"{action!r:.60} is not an action. One looks like {example!r:.200}.")


def _without_flat_shape(head: Head) -> Head:
    """A vector is flat without saying so, and equal heads must compare equal."""
    if isinstance(head, ContinuousActions) and head.shape == (head.size,):
        return dataclasses.replace(head, shape=None)
    return head
