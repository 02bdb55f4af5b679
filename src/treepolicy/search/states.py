"""`States`: what a policy saw at some of its steps."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from treepolicy.learners.samples import spread
from treepolicy.policy import Floats


@dataclass(frozen=True)
class States:
    """Rows of `x`, and under an action mask the classes that each row allows."""

    x: Floats
    allowed: NDArray[np.bool_] | None = None

    def __len__(self) -> int:
        return len(self.x)

    def take(self, rows: Any) -> Self:
        return type(self)(self.x[rows], None if self.allowed is None else self.allowed[rows])

    def sample(self, count: int, rng: np.random.Generator) -> Self:
        return self.take(rng.permutation(len(self))[:count])

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        masks = [part.allowed for part in parts if part.allowed is not None]
        x = np.concatenate([part.x for part in parts])
        return cls(x, np.concatenate(masks) if masks else None)


def reach(x: Floats) -> Floats:
    """Each column's deviation, or more if it seldom moves and then moves far."""
    return np.asarray(np.maximum(spread(x)[1], np.ptp(x, axis=0) / 6))
