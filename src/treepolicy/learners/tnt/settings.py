"""What can be tuned in a TnT graph."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from treepolicy.documents import Document


@dataclass(kw_only=True, eq=False, repr=False)
class TnTParameters:
    """`split_cost`, `rounds` and `sweeps` are the paper's `C`, `N1` and `N2`."""

    split_cost: NonNegativeFloat | None = None
    rounds: PositiveInt | None = None
    sweeps: PositiveInt | None = None
    fine_tune: bool = True
    oblique: bool = False
    rows_per_split: PositiveInt = 1_000

    # With `max_splits`. The first price `C` is this share of the impurity over `max_splits`, and
    # a round lowers it by `price_step` at most. A slow fall takes more rounds, which share nodes.
    first_price: PositiveFloat = 0.5
    price_step: Annotated[float, Field(gt=0, le=0.95)] = 0.6


class TnTSettings(Document, TnTParameters):
    # For regression.
    linear_leaves: bool = True
    leaf_ridge: PositiveFloat = 1e-5


DEFAULTS = TnTSettings()
