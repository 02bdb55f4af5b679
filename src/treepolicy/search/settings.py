"""The goals and the budget of a simplification."""

from typing import Self

import pydantic

from treepolicy.documents import Document
from treepolicy.errors import InputError

STEPS_FOR_MAX_TERMS = 5_000_000
STEPS_UNDER_LIMITS = 4_000_000  # A limit takes many episodes to show, in each scenario.


class SimplificationSettings(Document):
    """The defaults give the short simplification that ends `train`.

    `tolerance` is the share of the validation return that may be given up; `min_return` takes its
    place. `polish_step` is the first step size of tuning.
    """

    n_timesteps: pydantic.PositiveInt = 500_000
    tolerance: float = pydantic.Field(default=0.01, ge=0, lt=1)
    min_return: float | None = None
    max_terms: pydantic.NonNegativeInt | None = None
    max_splits: pydantic.NonNegativeInt | None = None
    max_terms_per_split: pydantic.PositiveInt | None = None
    polish_only: bool = False
    polish_step: pydantic.PositiveFloat | None = None
    frontier: bool = False

    @pydantic.model_validator(mode="after")
    def _refuse_contradiction(self) -> Self:
        limits = (self.max_terms, self.max_splits, self.max_terms_per_split)
        if self.polish_only and (self.frontier or limits != (None, None, None)):
            raise InputError(
                "--polish-only keeps the structure, so it cannot go with --max-terms, "
                "--max-splits, --max-terms-per-split or --frontier. Leave one out."
            )
        return self
