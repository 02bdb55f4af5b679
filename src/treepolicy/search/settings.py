"""The goals and the budget of a search."""

from typing import Self

import pydantic

from treepolicy.documents import Document
from treepolicy.errors import InputError

# By the kind of back end, and never by a clock, so that a seed gives the same rules anywhere.
_DEFAULT_STEPS = {"single": 2_500_000, "vector": 5_000_000, "compiled": 25_000_000}


class SearchSettings(Document):
    """`tolerance` is the share of the lead over the best constant action that may be given up;
    `min_return` takes its place. `polish_step` is the first step size of tuning.
    """

    n_timesteps: pydantic.PositiveInt | None = None
    tolerance: float = pydantic.Field(default=0.01, ge=0, lt=1)
    min_return: float | None = None
    max_terms: pydantic.NonNegativeInt | None = None
    max_splits: pydantic.NonNegativeInt | None = None
    max_terms_per_split: pydantic.PositiveInt | None = None
    polish_only: bool = False
    polish_step: pydantic.PositiveFloat | None = None
    frontier: bool = False
    find_signals: bool = False

    @pydantic.model_validator(mode="after")
    def _refuse_contradiction(self) -> Self:
        sizes = (self.max_terms, self.max_splits, self.max_terms_per_split)
        if self.polish_only and (self.frontier or self.find_signals or sizes != (None,) * 3):
            raise InputError(
                "--polish-only and --keep-terms keep the structure, so cannot go with --max-terms, "
                "--max-splits, --max-terms-per-split, --find-signals or --frontier. Leave one out."
            )
        return self

    def budget(self, backend_kind: str, *, has_limits: bool) -> int:
        """In steps. Limits take many episodes to show, and a given size many to win back."""
        factor = 2 if has_limits or self.max_terms is not None else 1
        return self.n_timesteps or factor * _DEFAULT_STEPS[backend_kind]
