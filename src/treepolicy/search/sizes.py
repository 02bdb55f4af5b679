"""`Sizes`: how large a policy is behind its guards, and how large the settings let it be."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from treepolicy.environments.descriptions import is_excluded
from treepolicy.policy import Schema, TreePolicy
from treepolicy.search.episodes import SearchEpisodes
from treepolicy.search.settings import SearchSettings


class Size(NamedTuple):
    """Of two policies with as many terms and splits, one without tanh is the easier to read."""

    terms: int
    splits: int
    has_tanh: bool


@dataclass(frozen=True)
class Sizes:
    settings: SearchSettings
    episodes: SearchEpisodes

    def of(self, policy: TreePolicy) -> Size:
        whole, guards = self.episodes.complete(policy), self.episodes.constraints.guards
        whole = whole if guards is None else guards.apply(whole)
        has_tanh = any(output.rule == "tanh" for output in policy.schema.actions.outputs)
        return Size(whole.n_terms, whole.n_splits, has_tanh and self.episodes.protection is None)

    def free_splits(self, policy: TreePolicy) -> float:
        """The splits that the guards leave for it."""
        if self.settings.max_splits is None:
            return math.inf
        return max(self.settings.max_splits - self.of(policy).splits + policy.n_splits, 0)

    def has_an_allowed_shape(self, policy: TreePolicy) -> bool:
        """Apart from its number of terms."""
        longest = self.settings.max_terms_per_split
        return (
            policy.n_splits <= self.free_splits(policy)
            and (longest is None or _longest_split(policy) <= longest)
            and not self.excluded_columns(policy)
        )

    def unmet(self, finished: TreePolicy) -> Iterator[str]:
        """A sentence for each size that a policy, with its guards on, exceeds."""
        settings, longest = self.settings, _longest_split(finished)
        if settings.max_terms is not None and finished.n_terms > settings.max_terms:
            yield f"It has {finished.n_terms} terms, more than {settings.max_terms}."
        if settings.max_splits is not None and finished.n_splits > settings.max_splits:
            yield f"It has {finished.n_splits} splits, more than {settings.max_splits}."
        if settings.max_terms_per_split is not None and longest > settings.max_terms_per_split:
            yield f"A split has {longest} terms, more than {settings.max_terms_per_split}."
        for column in self.excluded_columns(finished):
            yield f"It reads '{finished.schema.columns[column].name}', which is excluded."

    def excluded_columns(self, policy: TreePolicy) -> list[int]:
        """The columns that the policy reads, although the description now excludes them."""
        read = np.flatnonzero(policy.read_columns).tolist()
        return [column for column in read if not self.is_available(column, policy.schema)]

    def is_available(self, column: int, schema: Schema) -> bool:
        described, source = self.episodes.evaluator.task.schema, schema.columns[column].source
        return column >= schema.n_feature_columns or not is_excluded(source, schema, described)


def _longest_split(policy: TreePolicy) -> int:
    return max(int(np.count_nonzero(g.weights, axis=1).max(initial=0)) for g in policy.graphs)
