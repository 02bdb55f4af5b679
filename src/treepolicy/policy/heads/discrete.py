"""The head of a `Discrete` action. Its methods are described here, for every kind of head."""

import dataclasses
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import NDArray

from treepolicy.errors import InputError
from treepolicy.language import GAP, Scope, Statement
from treepolicy.language.literals import format_name
from treepolicy.phrasing import did_you_mean
from treepolicy.policy.arrays import Floats, Ints
from treepolicy.policy.heads.base import ActionPart, Output, SingleHead
from treepolicy.policy.names import check_names


@dataclass(frozen=True)
class DiscreteActions(SingleHead):
    """Class `k` is called `names[k]`, and the environment knows it as `values[k]`.

    `name` is what is being chosen, which matters where there are several heads.
    """

    names: tuple[str, ...]
    values: tuple[int, ...]
    kind: Literal["discrete"] = "discrete"
    name: str = "action"

    word: ClassVar[str] = "choice"
    rule: ClassVar[None] = None
    units: ClassVar[None] = None
    shape: ClassVar[None] = None
    dtype: ClassVar[str] = "int64"
    parts: ClassVar[tuple[ActionPart, ...]] = (ActionPart("discrete"),)
    is_whole: ClassVar[bool] = True
    noun: ClassVar[str] = "classes"
    is_regression: ClassVar[bool] = False
    can_be_masked: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_names(self.names, "action")
        if not 0 < len(self.names) == len(self.values) == len(set(self.values)):
            raise InputError("Every action needs one name and one value of its own.")
        if max(map(abs, self.values)) >= 2**63:
            raise InputError("An action's value must fit in 64 bits.")

    @classmethod
    def named(cls, names: Iterable[str], start: int = 0, name: str = "action") -> Self:
        names = tuple(names)
        return cls(names, tuple(range(start, start + len(names))), name=name)

    @classmethod
    def of_space(cls, space: Any, names: tuple[str, ...]) -> Self | None:
        """If the Gymnasium space is this kind's. `names` are for its outputs."""
        from gymnasium.spaces import Discrete  # Loading a policy is spared Gymnasium.

        if not isinstance(space, Discrete):
            return None
        values = range(int(space.start), int(space.start) + int(space.n))
        return cls.named(map(str, values), values.start, *names)

    @classmethod
    def of_line(cls, line: Statement, name: str | None, scope: Scope, **own: Any) -> Self:
        """From the rest of the `output` line of this `name`, or without one of an `actions` line.

        A kind with fields of its own reads those first, and passes them on as `own`.
        """
        values: list[int] = []

        def label() -> str:
            text = line.name("the name of an action")
            following = values[-1] + 1 if values else 0
            values.append(line.integer() if line.accept("=") else following)
            return text

        names = tuple(line.listed(label) if name is None else line.bracketed(label))
        with line.locating_errors():
            return cls(names, tuple(values), name="action" if name is None else name, **own)

    def phrases(self, output: Output, *, has_terms: bool) -> list[str]:
        """What `of_line` reads. `has_terms` says that an equation shows the output rule."""
        return [f"({self.labels})"]

    @property
    def labels(self) -> str:
        is_counted = list(self.values) == list(range(len(self.values)))
        return f",{GAP}".join(
            format_name(name) + ("" if is_counted else f" = {value}")
            for name, value in self.choices.items()
        )

    def __str__(self) -> str:
        return f"{len(self.values)} discrete actions from {min(self.values)}"

    @property
    def meaning(self) -> object:
        """All that decides an action, without names."""
        return list(map(int, self.values))

    @property
    def choices(self) -> dict[str, int]:
        """The environment's value for each name. A head of numbers has none."""
        return dict(zip(self.names, self.values, strict=True))

    places = choices

    @property
    def output_names(self) -> tuple[str, ...]:
        return (self.name,)

    @cached_property
    def bounds(self) -> tuple[Floats, Floats]:
        """Of a row."""
        return np.array([min(self.values)], float), np.array([max(self.values)], float)

    def allowed(self, masks: Any) -> NDArray[np.bool_]:
        # One mask of flags, as each step brings, needs few of the checks below.
        is_one = type(masks) is np.ndarray and masks.shape == (len(self.names),)
        if is_one and masks.dtype == bool and np.count_nonzero(masks):
            return masks[self._places_in_mask]  # type: ignore[no-any-return]
        try:
            given = np.asarray(masks)
        except ValueError:  # Its rows differ in length.
            given = np.empty(0)
        allowed = given == 1
        if given.shape[-1:] != (len(self.names),) or not (allowed | (given == 0)).all():
            names = ", ".join(self.names[index] for index in np.argsort(self.values))
            raise InputError(
                f"{masks!r:.60} is not a mask. A mask has true or false for each of: {names}."
            )
        if not allowed.any(axis=-1).all():
            raise InputError("The mask allows no action. It must allow at least one.")
        return np.asarray(allowed[..., self._places_in_mask])

    @cached_property
    def _places_in_mask(self) -> Ints:
        return np.argsort(np.argsort(self.values))

    def describe(self, action: Any, write: Callable[[float], str]) -> str:
        return self.names[self.values.index(action)]

    def fits(self, needed: object) -> bool:
        """Whether an environment with the `needed` head takes this one's actions."""
        return isinstance(needed, DiscreteActions) and set(self.values) == set(needed.values)

    def renamed(self, names: tuple[str, ...], units: tuple[str, ...]) -> Self:
        return dataclasses.replace(self, names=names)

    def counted_from_zero(self) -> Self:
        return self.named(self.names, name=self.name)

    def apply_rule(self, outputs: Floats) -> Floats:
        """Rows for leaf outputs along the last axis, before any cast to the environment's type."""
        return self.decode(outputs).astype(np.float64)

    def leaf_row(self, row: Any) -> Floats:
        """The leaf outputs that give this row."""
        return np.array([self.values.index(row[0])], np.float64)

    def from_rows(self, rows: Floats) -> Ints:
        """A batch as a vector environment takes it."""
        return rows[:, 0].astype(np.int64)

    def from_row(self, row: Any) -> int:
        """One action as the environment takes it."""
        return int(row[0])

    def decode(self, classes: Any) -> Ints:
        return np.array(self.values, np.int64)[np.asarray(classes, np.int64)]

    def decode_one(self, index: Any) -> Any:
        return self.values[index]

    def greedy(self, outputs: Floats) -> Any:
        """The environment's actions for teacher outputs along the last axis."""
        best = outputs.argmax(axis=-1)
        return self.decode(best) if best.ndim else self.values[best]

    def encode(self, actions: Any) -> Floats:
        """Teacher outputs for a batch of the environment's actions."""
        return np.asarray(np.reshape(actions, (-1, 1)) == np.array(self.values), dtype=np.float64)

    def checked(self, action: Any) -> int:
        """What a user's code answered, as the environment takes it."""
        if isinstance(action, str):
            for labels in (self.names, tuple(map(str, self.values))):
                if action in labels:
                    return self.values[labels.index(action)]
        elif (values := np.asarray(action)).size == 1 and values.item() in self.values:
            return int(values.item())
        known = ", ".join(f"{name} ({value})" for name, value in self.places.items())
        hint = did_you_mean(action, self.names) if isinstance(action, str) else ""
        raise InputError(f"{action!r:.60} is not an action. The actions are {known}.{hint}")

    parse = checked  # An action as it is written on the command line.

    def perturbed(self, actions: Any, amount: float, rng: np.random.Generator) -> Any:
        """One action or a batch, each replaced by a random one with probability `amount`."""
        size = np.shape(actions) or None
        drawn = self.decode(rng.integers(len(self.values), size=size))
        chosen = np.where(rng.random(size) < amount, drawn, actions)
        return chosen if size else int(chosen)

    def targets(self, outputs: Floats, teacher: object, softness: float) -> tuple[Floats, Floats]:
        """What a student should fit, from the outputs of a teacher with that head, and each row's
        action gap: how much its best action beats its worst (Bastani, Pu and Solar-Lezama, 2018).
        """
        regrets = outputs.max(axis=1, keepdims=True) - outputs
        gaps = regrets.max(axis=1)
        if (temperature := softness * gaps.mean()) == 0:
            return np.eye(len(self.names))[outputs.argmax(axis=1)], gaps
        odds = np.exp(-regrets / temperature)
        return odds / odds.sum(axis=1, keepdims=True), gaps

    def agreement(self, ours: Any, theirs: Any) -> dict[str, float]:
        """How close two batches of the environment's actions are."""
        return {"agreement": float(np.mean(np.ravel(ours) == np.ravel(theirs)))}

    def as_rows(self, actions: Any) -> Ints:
        """A batch of the environment's actions as one array, with a row for each."""
        return np.ravel(actions)
