"""What can be tuned in each learner. Its estimators inherit the `Parameters` as their own."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from treepolicy.documents import Document

MAX_TREE_DEPTH = 12  # Of a DTSemNet.
MAX_TREE_SPLITS = 2**MAX_TREE_DEPTH - 1

Routing = Literal["straight_through", "top_k"]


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
    """The same, checked."""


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
