"""`TreePolicy`: a graph, the schema that gives it meaning, and its provenance."""

import dataclasses
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from treepolicy.errors import PolicyError
from treepolicy.files import PathLike, write_file
from treepolicy.graph.arrays import plain_floats
from treepolicy.graph.provenance import Provenance
from treepolicy.graph.schema import Schema
from treepolicy.graph.structure import Graph


@dataclass(frozen=True, eq=False, repr=False)
class TreePolicy:
    """An immutable policy made of rules. Two policies are equal when their rules are.

    `notes` holds text for some nodes, by number: a rule's comment, or the claim that it guards.
    """

    graph: Graph
    schema: Schema
    provenance: Provenance = field(default_factory=Provenance)
    notes: Mapping[int, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        read, declared = self.graph.n_columns, len(self.schema.columns)
        if read != declared:
            raise PolicyError(f"The rules read {read} features, but the schema has {declared}.")
        if not self.graph.leaves.fits(actions := self.schema.actions):
            raise PolicyError(f"The leaves do not fit {len(actions.names)} {actions.kind} actions.")
        result = self.provenance.result
        if result is not None and result.rules_hash != self.rules_hash:
            object.__setattr__(
                self, "provenance", dataclasses.replace(self.provenance, result=None)
            )

    def act(self, observation: Any) -> Any:
        """The action for one observation: an int, or an array for continuous actions."""
        graph, schema = self.graph, self.schema
        x = schema.encode(observation)
        return schema.actions.decode_one(graph.leaves.output(graph.leaf_of(x), x))

    def act_batch(self, observations: Any) -> NDArray[Any]:
        """The action for each observation along the first axis."""
        return self.schema.actions.decode(
            self.graph.outputs(self.schema.encode_batch(observations))
        )

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
    ) -> tuple[Any, Any]:
        """Stable-Baselines3's interface, for one observation or a batch. Always deterministic."""
        part, first = self.schema.parts[0], observation
        if isinstance(observation, Mapping):
            first = observation.get(part.key)
        elif self.schema.container == "tuple" and isinstance(observation, tuple) and observation:
            first = observation[0]
        is_batch = np.ndim(first) > len(part.shape)
        return self.act_batch(observation) if is_batch else self.act(observation), state

    @property
    def n_splits(self) -> int:
        return self.graph.n_splits

    @property
    def n_terms(self) -> int:
        """Non-zero weights, the leaves' included."""
        return self.graph.n_terms

    @property
    def depth(self) -> int:
        return self.graph.depth

    @property
    def mean_path_length(self) -> float | None:
        """Splits passed in a step of the stored evaluation, on average."""
        result = self.provenance.result
        if result is None or result.visits is None:
            return None
        return (
            sum(map(sum, result.visits)) / max(sum(result.visits[0]), 1) if result.visits else 0.0
        )

    @cached_property
    def rules_hash(self) -> str:
        """Covers all that decides an action, and no name, unit or provenance."""
        graph, schema = self.graph, self.schema
        meaning: tuple[object, ...] = (
            [(c.source, c.equals, plain_floats(c.feature.clamp)) for c in schema.columns],
            [part.key for part in schema.parts],
            schema.actions.meaning,
        )
        if schema.digits:  # Only then, so that the hashes in older files still match.
            meaning += ([tuple(digit) for digit in schema.digits.values()],)
        digest = hashlib.sha256(repr(meaning).encode())
        for array in (graph.weights, graph.thresholds, graph.children, *graph.leaves.rule_arrays):
            digest.update(array.astype("<f8").tobytes())
        return digest.hexdigest()[:16]

    def with_graph(self, graph: Graph) -> "TreePolicy":
        """Other rules for the same task. Neither a stored result nor notes carry over."""
        return dataclasses.replace(self, graph=graph, notes={})

    def with_provenance(self, **changes: Any) -> "TreePolicy":
        return dataclasses.replace(self, provenance=dataclasses.replace(self.provenance, **changes))

    def save(self, path: PathLike) -> Path:
        """Write the policy as JSON."""
        from treepolicy.graph.storage import to_json

        return write_file(path, to_json(self))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, TreePolicy):
            return NotImplemented
        return self.rules_hash == other.rules_hash and self.schema == other.schema

    def __hash__(self) -> int:
        return hash(self.rules_hash)

    def __repr__(self) -> str:
        return f"TreePolicy(n_splits={self.n_splits}, n_terms={self.n_terms}, depth={self.depth})"

    def __str__(self) -> str:
        from treepolicy.graph.rules import format_rules

        return format_rules(self)

    def _repr_svg_(self) -> str:
        from treepolicy.exporters.picture import to_svg

        return to_svg(self)
