"""The head of an angle, which wraps around from its upper bound to its lower."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from treepolicy.policy.arrays import Floats
from treepolicy.policy.heads.continuous import ContinuousActions


@dataclass(frozen=True)
class AngleActions(ContinuousActions):
    kind: Literal["angle"] = "angle"

    word: ClassVar[str] = "angle"

    def __post_init__(self) -> None:
        object.__setattr__(self, "rule", "identity")  # Nothing is clipped.
        super().__post_init__()

    def apply_rule(self, outputs: Floats) -> Floats:
        low, high = self.bounds
        return low + (outputs - low) % (high - low)

    @property
    def meaning(self) -> object:
        return self.kind, super().meaning
