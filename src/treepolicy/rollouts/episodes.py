"""`Episodes`: what playing gives, and `Recording`: how much of it to keep."""

import dataclasses
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from treepolicy.environments.masks import Masks
from treepolicy.policy import (
    BatchEncoder,
    Controller,
    Feature,
    Floats,
    Ints,
    Result,
    Schema,
    TreePolicy,
)
from treepolicy.rollouts.metrics import Metric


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
    edges, and `extremes` comes with it: rows with the least and the most of each number that
    `observed_features` lists. `missing_keys` are those of `metrics` that some episode never gave.
    """

    seeds: Ints
    returns: Floats
    lengths: Ints
    metrics: dict[str, Floats] = field(default_factory=dict)
    info_keys: frozenset[Any] = frozenset()
    missing_keys: frozenset[str] = frozenset()
    visits: Ints | None = None
    observations: list[Any] = field(default_factory=list)
    actions: list[Any] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    measures: dict[str, Floats] = field(default_factory=dict)
    extremes: list[Floats] = field(default_factory=list)
    masks: Masks | None = None

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]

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
        inputs = schema.flatten_batch(self.observations)
        return self.encoded_inputs(schema, inputs, self.actions)

    def encoded_inputs(self, schema: Schema, inputs: Floats, actions: Any) -> Floats:
        """The same, from the steps of these episodes where they are kept elsewhere."""
        if not schema.has_memory:
            return schema.encode_inputs(inputs)
        # All the episodes advance together, as the copies of a vector environment do.
        x, rows = np.empty((len(inputs), len(schema.columns))), schema.actions.as_rows(actions)
        encoder, starts = (
            BatchEncoder(schema, len(self.lengths)),
            self.lengths.cumsum() - self.lengths,
        )
        for step in range(self.lengths.max()):
            running = np.flatnonzero(self.lengths > step)
            at = starts[running] + step
            x[at] = encoder.encode_inputs(inputs[at], running)
            encoder.record(rows[at], running)
        return x

    def outputs_of(self, teacher: Controller) -> Floats:
        """The teacher's outputs at each step. One with a memory follows each episode."""
        outputs, ends = [], self.lengths.cumsum()
        for seed, start, end in zip(self.seeds.tolist(), ends - self.lengths, ends, strict=True):
            teacher.reset(seed)
            observations, actions = self.observations[start:end], self.actions[start:end]
            masks = None if self.masks is None else self.masks[start:end]
            outputs.append(teacher.outputs(observations, actions, masks))
        return np.concatenate(outputs)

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
        features = observed_features(policy.schema)
        for feature, seen in zip(features, np.transpose(self.extremes), strict=False):
            low, high = feature.bounds
            if not feature.categories and not low <= seen.min() <= seen.max() <= high:
                ends = [*seen.tolist(), *outside.get(feature.name, ())]
                outside[feature.name] = min(ends), max(ends)
        return outside


def observed_features(schema: Schema) -> list[Feature]:
    """The feature of each column before the signals, and then those that only signals read."""
    columns = schema.columns[: schema.n_feature_columns]
    return [column.feature for column in columns] + [
        schema.features[source] for source in read_by_signals_alone(schema)
    ]


def read_by_signals_alone(schema: Schema) -> list[int]:
    parts = (part for expression in schema.expressions for part in expression.walk())
    read = {part.index for part in parts if part.op == "input"}
    return sorted(source for source in read if schema.features[source].excluded)
