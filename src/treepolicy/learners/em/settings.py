"""What can be tuned in an EM tree."""

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from treepolicy.documents import Document


class EMSettings(Document):
    """Penalties count in rows of average weight, on standardised columns and outputs."""

    iterations: NonNegativeInt = 30
    stump_iterations: PositiveInt = 10
    restarts: PositiveInt = 3
    first_steepness: PositiveFloat = 3.0
    last_steepness: PositiveFloat = 40.0
    split_ridge: PositiveFloat = 0.01
    leaf_ridge: PositiveFloat = 0.01
    rows_per_leaf: PositiveInt = 1_000
