"""Refuses to learn from observations that overflow a network's single precision."""

import numpy as np
from numpy.typing import ArrayLike

from treepolicy.errors import InputError
from treepolicy.policy import Schema

LARGEST = float(np.finfo(np.float32).max)


def check_magnitudes(x: ArrayLike, schema: Schema) -> None:
    """`x` is one encoded observation, or rows of them."""
    sizes = np.abs(np.atleast_2d(x)).max(axis=0, initial=0)
    if sizes.max(initial=0) > LARGEST:
        raise InputError(
            f"The observation '{schema.column_names[sizes.argmax()]}' reached {sizes.max():.3g}, "
            f"which is too large to learn from (the limit is {LARGEST:.2g}). If the simulation "
            "diverges, end the episode sooner; otherwise rescale it."
        )
