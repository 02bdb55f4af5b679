"""What can be tuned when a DTSemNet learns from samples."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from treepolicy.documents import Document

MAX_TREE_DEPTH = 12
MAX_TREE_SPLITS = 2**MAX_TREE_DEPTH - 1

Routing = Literal["straight_through", "top_k"]


@dataclass(kw_only=True, eq=False, repr=False)
class DTSemNetParameters:
    """`learning_rate` is the first; it falls to zero. `None` picks one that suits the task."""

    epochs: PositiveInt = 40
    batch_size: PositiveInt = 128
    learning_rate: PositiveFloat | None = None
    l1: NonNegativeFloat = 0.0
    hidden: tuple[PositiveInt, ...] = ()
    # The deviation of noise added to the standardised rows, which widens the splits' margins.
    noise: NonNegativeFloat = 0.0
    restarts: PositiveInt = 1


class DTSemNetSettings(Document, DTSemNetParameters):
    # For classes: `q` in the loss `(1 - p^q) / q`. At 0 it is the cross-entropy.
    robustness: Annotated[float, Field(ge=0, le=1)] = 0.3

    # For regression.
    routing: Routing = "straight_through"
    top_k: PositiveInt = 4
    temperature: PositiveFloat = 0.5


DEFAULTS = DTSemNetSettings()
