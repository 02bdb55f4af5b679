"""`Sizes`: how large a policy is behind its guards, and how large the settings let it be."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from treepolicy.environments.descriptions import is_excluded
from treepolicy.policy import Schema, TreePolicy
from treepolicy.rollouts.constraints import Constraints
from treepolicy.search.settings import SimplificationSettings


@dataclass(frozen=True)
class Sizes:
    settings: SimplificationSettings
    constraints: Constraints
    described: Schema

    def terms(self, policy: TreePolicy) -> int:
        return self._guarded(policy).n_terms

    def whole(self, policy: TreePolicy) -> tuple[int, int]:
        """Terms, and splits second."""
        return self.terms(policy), policy.n_splits

    def free_splits(self, policy: TreePolicy) -> float:
        """The splits that the guards leave for it."""
        if self.settings.max_splits is None:
            return math.inf
        guarding = self._guarded(policy).n_splits - policy.n_splits
        return max(self.settings.max_splits - guarding, 0)

    def has_an_allowed_shape(self, policy: TreePolicy) -> bool:
        """Apart from its number of terms."""
        return (
            policy.n_splits <= self.free_splits(policy)
            and _longest_split(policy) <= (self.settings.max_terms_per_split or math.inf)
            and not excluded_columns(policy, self.described)
        )

    def allows(self, policy: TreePolicy) -> bool:
        most = self.settings.max_terms
        return self.has_an_allowed_shape(policy) and (most is None or self.terms(policy) <= most)

    def unmet(self, finished: TreePolicy) -> Iterator[str]:
        """A sentence for each size that a policy, with its guards on, exceeds."""
        settings, longest = self.settings, _longest_split(finished)
        if settings.max_terms is not None and finished.n_terms > settings.max_terms:
            yield f"It has {finished.n_terms} terms, more than {settings.max_terms}."
        if settings.max_splits is not None and finished.n_splits > settings.max_splits:
            yield f"It has {finished.n_splits} splits, more than {settings.max_splits}."
        if settings.max_terms_per_split is not None and longest > settings.max_terms_per_split:
            yield f"A split has {longest} terms, more than {settings.max_terms_per_split}."
        for column in excluded_columns(finished, self.described):
            yield f"It reads '{finished.schema.columns[column].name}', which is excluded."

    def _guarded(self, policy: TreePolicy) -> TreePolicy:
        guards = self.constraints.guards
        return policy if guards is None else guards.apply(policy)


def excluded_columns(policy: TreePolicy, described: Schema) -> list[int]:
    """The columns that the policy reads, although the description now excludes them."""
    return [
        column
        for column in np.flatnonzero(policy.read_columns).tolist()
        if not is_available(column, policy.schema, described)
    ]


def is_available(column: int, schema: Schema, described: Schema) -> bool:
    is_signal = column >= schema.n_feature_columns
    return is_signal or not is_excluded(schema.columns[column].source, schema, described)


def _longest_split(policy: TreePolicy) -> int:
    return max(int(np.count_nonzero(g.weights, axis=1).max(initial=0)) for g in policy.graphs)
