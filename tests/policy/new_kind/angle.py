"""The head of an angle, which counts 359 and 1 as close when it is compared with a teacher's.

It has a field, a phrase on its `output` line and a Gymnasium space of its own.
"""

from dataclasses import dataclass
from typing import ClassVar, Literal

from treepolicy.errors import InputError
from treepolicy.language import format_number, read_number
from treepolicy.policy.heads.continuous import ContinuousActions


@dataclass(frozen=True)
class AngleActions(ContinuousActions):
    kind: Literal["angle"] = "angle"
    turn: float = 360.0

    word: ClassVar[str] = "angle"

    def __post_init__(self):
        super().__post_init__()
        if self.turn <= 0:
            raise InputError("A turn must be above 0.")

    @classmethod
    def of_space(cls, space, names):
        from tests.policy.new_kind.compass import Circle

        if not isinstance(space, Circle):
            return None
        return cls(names, "clip", (0.0,), (space.turn,), turn=space.turn)

    @classmethod
    def of_line(cls, line, name, scope):
        line.expect("modulo")
        return super().of_line(line, name, scope, turn=read_number(line, scope))

    def phrases(self, output, *, has_terms):
        return [f"modulo {format_number(self.turn)}", *super().phrases(output, has_terms=has_terms)]

    def agreement(self, ours, theirs):
        ours = self.encode(ours)
        gaps = (self.encode(theirs) - ours + self.turn / 2) % self.turn - self.turn / 2
        return super().agreement(ours, ours + gaps)
