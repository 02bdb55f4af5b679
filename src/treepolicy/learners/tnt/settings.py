"""What can be tuned in a TnT graph."""

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from treepolicy.documents import Document


class TnTSettings(Document):
    """`split_cost`, `rounds` and `sweeps` are the paper's `C`, `N1` and `N2`."""

    split_cost: NonNegativeFloat | None = None
    rounds: PositiveInt | None = None
    sweeps: PositiveInt | None = None
    fine_tune: bool = True
    oblique: bool = False
    linear_leaves: bool = True
    leaf_ridge: PositiveFloat = 1e-5
    rows_per_split: PositiveInt = 1_000


DEFAULTS = TnTSettings()
