"""The head of an angle, which counts 359 and 1 as close when it is compared with a teacher's."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from treepolicy.policy.heads.continuous import ContinuousActions


@dataclass(frozen=True)
class AngleActions(ContinuousActions):
    kind: Literal["angle"] = "angle"

    word: ClassVar[str] = "angle"

    def agreement(self, ours, theirs):
        ours, turn = self.encode(ours), np.ptp(self.bounds, axis=0)
        gaps = (self.encode(theirs) - ours + turn / 2) % turn - turn / 2
        return super().agreement(ours, ours + gaps)
