"""`Episodes`: what playing gives, and `Recording`: how much of it to keep."""

import dataclasses
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from treepolicy.environments.masks import Masks
from treepolicy.evaluation.metrics import Metric
from treepolicy.graph import Controller, Floats, Ints, Result, Schema, TreePolicy


@dataclass(frozen=True)
class Recording:
    """What to keep beside the returns: `metrics` of `info`, a tree's edge `visits`, all `steps`."""

    metrics: tuple[Metric, ...] = ()
    visits: bool = False
    steps: bool = False


RETURNS_ONLY, VISITS, STEPS = Recording(), Recording(visits=True), Recording(steps=True)


@dataclass(frozen=True)
class Episodes:
    """The arrays and `metrics` hold a value for each episode. The lists, `measures` and any
    `masks` hold one for each step, if steps were recorded. `visits` counts each split's (no, yes)
    edges, and `extremes` comes with it: rows of `x` with the least and the most of each column.
    """

    seeds: Ints
    returns: Floats
    lengths: Ints
    metrics: dict[str, Floats] = field(default_factory=dict)
    info_keys: frozenset[Any] = frozenset()
    visits: Ints | None = None
    observations: list[Any] = field(default_factory=list)
    actions: list[Any] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    measures: dict[str, Floats] = field(default_factory=dict)
    extremes: list[Floats] = field(default_factory=list)
    masks: Masks | None = None

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        def joined(values: list[Any]) -> Any:
            if values[0] is None:
                return None
            if isinstance(values[0], dict):
                return {key: joined([value[key] for value in values]) for key in values[0]}
            if isinstance(values[0], np.ndarray):
                return np.concatenate(values)
            return type(values[0])(itertools.chain.from_iterable(values))

        names = [field.name for field in dataclasses.fields(cls) if field.name != "visits"]
        visits = [part.visits for part in parts if part.visits is not None]
        return cls(
            **{name: joined([getattr(part, name) for part in parts]) for name in names},
            visits=np.sum(visits, axis=0) if visits else None,
        )

    @property
    def mean(self) -> float:
        return float(self.returns.mean())

    @property
    def steps(self) -> int:
        return int(self.lengths.sum())

    @property
    def by_measure(self) -> dict[str, Floats]:
        """The return and each metric."""
        return {"return": self.returns, **self.metrics}

    def encoded(self, schema: Schema) -> Floats:
        """`x` at each step, as a policy with this schema would have read it."""
        return schema.encode_batch(self.observations)

    def outputs_of(self, teacher: Controller) -> Floats:
        """The teacher's outputs at each step. One with a memory follows each episode."""
        outputs = []
        for seed, steps in zip(self.seeds.tolist(), self._slices(), strict=True):
            teacher.reset(seed)
            outputs.append(teacher.outputs(self.observations[steps]))
        return np.concatenate(outputs)

    def _slices(self) -> list[slice]:
        ends = self.lengths.cumsum()
        return list(map(slice, (ends - self.lengths).tolist(), ends.tolist()))

    def summary(self) -> dict[str, Any]:
        """The return, under the keys that every file and every `--json` gives it."""
        std = float(self.returns.std())
        return {"mean_return": self.mean, "std_return": std, "episodes": len(self.seeds)}

    def recorded_in(self, policy: TreePolicy) -> TreePolicy:
        """The policy that played them, with them as the result in its provenance."""
        visits = None if self.visits is None else tuple(map(tuple, self.visits.tolist()))
        first = int(self.seeds[0])
        result = Result(policy.rules_hash, **self.summary(), first_seed=first, visits=visits)
        return policy.with_provenance(result=result, outside_bounds=self._outside_bounds(policy))

    def _outside_bounds(self, policy: TreePolicy) -> dict[str, tuple[float, float]]:
        """With what the policy has recorded before."""
        outside = dict(policy.provenance.outside_bounds)
        for column, seen in zip(policy.schema.columns, np.transpose(self.extremes), strict=False):
            low, high = column.feature.bounds
            if column.equals is None and not low <= seen.min() <= seen.max() <= high:
                ends = [*seen.tolist(), *outside.get(column.name, ())]
                outside[column.name] = min(ends), max(ends)
        return outside
