"""What can be tuned in an EM tree."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from treepolicy.documents import Document


@dataclass(kw_only=True, eq=False, repr=False)
class EMParameters:
    """Penalties count in rows of average weight, on standardised columns and outputs."""

    # By default "newton" for linear splits, and "moving_average" for torch modules.
    optimiser: Literal["newton", "moving_average", "leaf_gradient", "likelihood"] | None = None
    leaf_ridge: PositiveFloat = 0.01
    shared_scale: bool = False

    # For Newton steps. Steepness is the deviation of a split's log-odds among its rows.
    iterations: NonNegativeInt = 20
    polish_iterations: NonNegativeInt = 20
    restarts: PositiveInt = 3
    first_steepness: PositiveFloat = 3.0
    last_steepness: PositiveFloat = 40.0
    split_ridge: PositiveFloat = 0.01
    rows_per_leaf: PositiveInt = 2_000

    # For the three mini-batch optimisers. Steepness starts at 1.
    greedy: bool = True
    epochs: PositiveInt = 20
    batch_size: PositiveInt = 128
    learning_rate: PositiveFloat = 0.01
    leaf_learning_rate: Annotated[float, Field(gt=0, le=1)] = 0.1
    steepness_step: NonNegativeFloat = 0.1


class EMSettings(Document, EMParameters):
    """The estimators' parameters, checked."""


DEFAULTS = EMSettings()
