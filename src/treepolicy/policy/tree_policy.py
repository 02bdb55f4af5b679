"""`TreePolicy`: a graph, the schema that gives it meaning, and its provenance."""

import dataclasses
import hashlib
import math
import pkgutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from treepolicy.errors import InputError, PolicyError
from treepolicy.files import PathLike, write_file
from treepolicy.policy.arrays import Floats, plain_floats
from treepolicy.policy.controller import TreeController, act_side_by_side
from treepolicy.policy.graph import Graph
from treepolicy.policy.heads import Actions
from treepolicy.policy.leaves import first_allowed
from treepolicy.policy.notes import by_node
from treepolicy.policy.product import ProductGraph, graphs_of
from treepolicy.policy.provenance import Provenance, RuleText
from treepolicy.policy.reference import Reference
from treepolicy.policy.schema import Schema
from treepolicy.policy.scopes import claimed_columns, claimed_conditions, with_signals_for

# Stands for an argument that was left out, where None means something.
_OMITTED: Any = ...


@dataclass(frozen=True, eq=False, repr=False)
class TreePolicy:
    """An immutable policy made of rules. Two policies are equal when their rules are.

    `notes` holds text for some nodes, by number: a rule's comment, or the claim that it guards.
    Where each head has its own graph, the nodes are numbered through `graphs`, one after another.
    `fallback` is the action while an input is faulty, as a row of the environment's values.
    """

    graph: Graph
    schema: Schema
    provenance: Provenance = field(default_factory=Provenance)
    notes: Mapping[int, str] = field(default_factory=dict)
    fallback: tuple[float, ...] | None = None

    def __post_init__(self) -> None:
        read, declared = self.graph.n_columns, len(self.schema.columns)
        if read != declared:
            raise PolicyError(f"The rules read {read} features, but the schema has {declared}.")
        if not self.graph.fits(actions := self.schema.actions):
            raise PolicyError(f"The leaves do not fit {len(actions.names)} {actions.kind} actions.")
        if not self.schema.masked and any(g.leaves.alternatives.size for g in self.graphs):
            raise PolicyError("A leaf lists several actions, but the policy takes no mask.")
        if self.fallback is not None:
            object.__setattr__(self, "fallback", _checked_fallback(self.fallback, actions))
        graphs = tuple(map(self._as_compared, self.graphs)) if self.schema.has_float32 else None
        if graphs and graphs != self.graphs:
            object.__setattr__(self, "graph", self._in_this_form(graphs))
        # What was recorded of other rules does not hold for these.
        if (result := self.provenance.result) and result.rules_hash != self.rules_hash:
            without = dataclasses.replace(self.provenance, result=None)
            object.__setattr__(self, "provenance", without)

    def _as_compared(self, graph: Graph) -> Graph:
        """With each literal that a float32 feature is compared with meaning that float32."""
        thresholds, columns = graph.thresholds.tolist(), self.schema.columns
        for split, row in enumerate(graph.weights):
            if len(read := row.nonzero()[0]) == 1 and abs(row[read[0]]) == 1:
                thresholds[split] = columns[read[0]].feature.threshold(thresholds[split])
        is_same = thresholds == graph.thresholds.tolist()
        return graph if is_same else graph.with_same_shape(thresholds=thresholds)

    @classmethod
    def of_subpolicies(cls, policies: Sequence["TreePolicy"], schema: Schema) -> "TreePolicy":
        """From a policy for each head, with their notes and the first one's provenance."""
        notes = (p.notes.get(node) for p in policies for node in range(p.graph.n_nodes))
        graph = ProductGraph((policy.graph for policy in policies), schema.actions)
        return cls(graph, schema, policies[0].provenance, by_node(notes))

    def act(self, observation: Any, mask: Any = None) -> Any:
        """What the environment's `step` takes for one observation.

        `mask` says which actions are allowed. A policy with memory acts through `controller()`.
        """
        if mask is None and (actions := self._fixed_actions):
            try:
                return actions[self.graph.leaf_of(self.schema.read(observation)[1])]
            except InputError:
                pass  # A controller acts if the faulty input is not read.
        return self._memoryless.act(observation, mask)

    @cached_property
    def _fixed_actions(self) -> list[Any]:
        """Each leaf's action, for a plain choice. That is so quick that every call counts."""
        schema = self.schema
        if schema.signals or schema.masked or schema.actions.is_regression or self.fallback:
            return []
        leaves = range(self.graph.n_leaves)
        return [schema.actions.decode_one(self.graph.leaves.output(leaf, ())) for leaf in leaves]

    @cached_property
    def _memoryless(self) -> TreeController:
        self.played.schema.refuse_memory()
        return self.controller()

    def act_batch(self, observations: Any, masks: Any = None) -> Any:
        """The action for each observation along the first axis."""
        self.played.schema.refuse_memory()
        return act_side_by_side(self.played, observations, masks)[0]

    def controller(self) -> TreeController:
        """The policy with a memory of its own: `reset()` for each episode, and then `act(obs)`."""
        return TreeController(self)

    @cached_property
    def reference(self) -> Reference:
        """The slow definition of a step, faults included."""
        return Reference(self) if self.played is self else self.played.reference

    def decide(self, x: Sequence[float], mask: Any = None) -> Any:
        """The action for one encoded row."""
        graph, schema = self.graph, self.schema
        if mask is None and not schema.masked:
            return schema.actions.decode_one(graph.output(x))
        allowed = self.allowed(mask, ()).tolist()
        for choice in graph.leaves.preferences[graph.leaf_of(x)]:
            if allowed[choice]:
                return schema.actions.decode_one(choice)
        return schema.actions.decode_one(allowed.index(True))

    def decide_batch(self, x: Floats, masks: Any = None) -> Any:
        graph, schema = self.graph, self.schema
        if masks is None and not schema.masked:
            return schema.actions.decode(graph.outputs(x))
        allowed = self.allowed(masks, (len(x),))
        orders = graph.leaf_orders(allowed.shape[1])[graph.route(x)]
        return schema.actions.decode(first_allowed(orders, allowed))

    def allowed(self, masks: Any, rows: tuple[int, ...]) -> NDArray[np.bool_]:
        """The classes that checked masks allow. `rows` is the batch's shape."""
        if masks is None:
            raise InputError(
                "This policy chooses among the actions that are allowed, so it needs a mask: "
                "act(observation, mask=...)."
            )
        if (allowed := self.schema.actions.allowed(masks)).shape[:-1] != rows:
            raise InputError(f"Each observation needs one mask, not an array of {allowed.shape}.")
        return allowed

    def predict(
        self,
        observation: Any,
        state: Any = _OMITTED,
        episode_start: Any = None,
        deterministic: bool = True,
        action_masks: Any = None,
    ) -> tuple[Any, Any]:
        """Stable-Baselines3's interface, for one observation or a batch. Always deterministic.

        A policy with memory returns it as `state`. Pass that back at each step, and None at
        an episode's first.
        """
        part, first = self.schema.parts[0], observation
        if isinstance(observation, Mapping):
            first = observation.get(part.key)
        elif self.schema.container == "tuple" and isinstance(observation, tuple) and observation:
            first = observation[0]
        is_batch = np.ndim(first) > len(part.shape)
        played, schema = self.played, self.played.schema
        if not schema.has_memory:
            action = (self.act_batch if is_batch else self.act)(observation, action_masks)
            return action, None if state is _OMITTED else state
        n_copies = len(first) if is_batch else 1
        memory = _memory(state, episode_start, (n_copies, schema.program.n_state))
        if is_batch:
            actions, after = act_side_by_side(played, observation, action_masks, memory)
            return actions, (after,)
        controller = played.controller()
        controller.state = memory[0].tolist()
        return controller.act(observation, action_masks), (np.array([controller.state]),)

    @property
    def graphs(self) -> tuple[Graph, ...]:
        """The graph of each head, or the one that they share."""
        return graphs_of(self.graph)

    @property
    def is_separate(self) -> bool:
        """Whether each head has a graph of its own."""
        return isinstance(self.graph, ProductGraph)

    @property
    def heads(self) -> tuple[tuple[Actions, Graph], ...]:
        """Each of `graphs` with what it decides."""
        decided = self.schema.actions.heads if self.is_separate else (self.schema.actions,)
        return tuple(zip(decided, self.graphs, strict=True))

    @property
    def step_seconds(self) -> float | None:
        return self.schema.step_seconds

    @cached_property
    def rule_text(self) -> str | None:
        """Its signals and rules with their `param` and `const` names, if it was read from such a
        text, and neither that, nor the rules, nor a name in them has changed since.
        """
        stored = self.provenance.rule_text
        return (
            stored.text if stored and stored.fingerprint == self._fingerprint(stored.text) else None
        )

    def with_rule_text(self, text: str) -> "TreePolicy":
        return self.with_provenance(rule_text=RuleText(self._fingerprint(text), text))

    def _fingerprint(self, text: str) -> str:
        """Of the text, and of the rules with their names, but no fallback or unread signal."""
        schema = self.schema.keeping(self.schema.signals_read(self.read_columns))
        rules = dataclasses.replace(self.with_schema(schema), fallback=None)
        outputs = [(output.name, output.choices) for output in schema.actions.outputs]
        meaning = rules.rules_hash, [f.name for f in schema.sources], schema.column_names, outputs
        return hashlib.sha256(ascii((text, meaning)).encode()).hexdigest()[:16]

    @cached_property
    def subpolicies(self) -> tuple["TreePolicy", ...]:
        """An ordinary policy for each of `graphs`, with its notes. Signals are inputs to it."""
        if not self.is_separate:
            return (self,)
        schema, policies, first = self.schema.signals_as_inputs, [], 0
        provenance = dataclasses.replace(self.provenance, result=None)
        for head, graph in self.heads:
            notes = {n - first: t for n, t in self.notes.items() if 0 <= n - first < graph.n_nodes}
            own = dataclasses.replace(schema, actions=head)
            policies.append(TreePolicy(graph, own, provenance, notes))
            first += graph.n_nodes
        return tuple(policies)

    @cached_property
    def read_columns(self) -> NDArray[np.bool_]:
        """Whether any rule reads each column."""
        return reduce(np.logical_or, (graph.read_columns for graph in self.graphs))

    @property
    def n_splits(self) -> int:
        return sum(graph.n_splits for graph in self.graphs)

    @cached_property
    def n_terms(self) -> int:
        """Non-zero weights, the leaves' included, and the operands of the signals that are read."""
        read = self.schema.signals_read(self.read_columns) if self.schema.signals else ()
        operands = sum(self.schema.operand_counts[signal] for signal in read)
        return sum(graph.n_terms for graph in self.graphs) + operands

    @property
    def depth(self) -> int:
        return max(graph.depth for graph in self.graphs)

    @property
    def mean_path_length(self) -> float | None:
        """Splits passed in a step of the stored evaluation, on average."""
        result = self.provenance.result
        if result is None or result.visits is None:
            return None
        # The first split is the root of the first graph that has any, and so sees every step.
        steps = max(sum(result.visits[0]), 1) if result.visits else 1
        return sum(map(sum, result.visits)) / steps

    @cached_property
    def rules_hash(self) -> str:
        """Covers all that decides an action, and no name, unit or provenance."""
        schema = self.schema
        meaning: tuple[object, ...] = (
            [(c.source, c.equals, plain_floats(c.feature.clamp)) for c in schema.columns],
            [part.key for part in schema.parts],
            schema.actions.meaning,
        )
        # Each only where it applies, so that the hashes in older files still match.
        if schema.digits:
            meaning += ([tuple(digit) for digit in schema.digits.values()],)
        if schema.signals:
            clamps = [plain_floats(feature.clamp) for feature in schema.features]
            meaning += ([tree.meaning for tree in schema.expressions], clamps)
        if schema.signals and schema.has_float32:
            meaning += ([feature.dtype for feature in schema.features],)
        if self.fallback is not None:
            meaning += (self.fallback, [plain_floats(f.bounds) for f in schema.features])
        if schema.masked:
            meaning += ("masked",)
        if self.is_separate:
            meaning += ([(graph.n_splits, graph.n_leaves) for graph in self.graphs],)
        digest = hashlib.sha256(repr(meaning).encode())
        for graph in self.graphs:
            splits = graph.weights, graph.thresholds, graph.children
            for array in (*splits, *graph.leaves.rule_arrays):
                digest.update(array.astype("<f8").tobytes())
        return digest.hexdigest()[:16]

    def with_graph(self, graph: Graph) -> "TreePolicy":
        """Other rules for the same task. Neither a stored result nor notes carry over."""
        return dataclasses.replace(self, graph=graph, notes={})

    def with_graphs(self, graphs: Iterable[Graph]) -> "TreePolicy":
        """The same, with a replacement for each of `graphs`."""
        return self.with_graph(self._in_this_form(graphs))

    def _in_this_form(self, graphs: Iterable[Graph]) -> Graph:
        if self.is_separate:
            return ProductGraph(graphs, self.schema.actions)
        (graph,) = graphs
        return graph

    def with_schema(self, schema: Schema) -> "TreePolicy":
        """The same rules and notes on a schema that has, by name, every column that they read."""
        own, new = self.schema.column_numbers, schema.column_numbers
        for column in np.flatnonzero(self.read_columns):
            if (name := self.schema.columns[column].name) not in new:
                raise PolicyError(f"The rules read '{name}', which is not among the features.")
        sources = np.array([own.get(name, -1) for name in new])
        graph = self._in_this_form(graph.with_columns(sources) for graph in self.graphs)
        return dataclasses.replace(self, graph=graph, schema=schema)

    @property
    def played(self) -> "TreePolicy":
        """Without the signals that no rule or claim needs. It acts as before, with its result."""
        return self._without_unneeded_signals or self

    @cached_property
    def _without_unneeded_signals(self) -> "TreePolicy | None":
        if not (schema := self.schema).signals:
            return None
        needed = self.read_columns.copy()
        if requirements := tuple(self.provenance.requirements):
            needed[claimed_columns(schema, requirements)] = True
        kept = schema.keeping(schema.signals_read(needed))
        if len(kept.signals) == len(schema.signals):
            return None
        policy = self.with_schema(kept)
        result = self.provenance.result
        result = result and dataclasses.replace(result, rules_hash=policy.rules_hash)
        return policy.with_provenance(result=result) if result else policy

    def with_fallback(self, action: Any) -> "TreePolicy":
        """With this action while an input is faulty: the environment's, or text, or None."""
        actions = self.schema.actions
        if action is None:
            return dataclasses.replace(self, fallback=None)
        taken = actions.parse(action) if isinstance(action, str) else actions.checked(action)
        policy = dataclasses.replace(self, fallback=tuple(actions.as_row(taken)))
        return policy.with_claimed_signals()

    def with_claimed_signals(self) -> "TreePolicy":
        """With all that its claims read, so that their guards can act in front of its fallback."""
        conditions = claimed_conditions(self.schema, self.provenance.requirements)
        schema = with_signals_for(self.schema, conditions)
        return self if schema is self.schema else self.with_schema(schema)

    def with_provenance(self, **changes: Any) -> "TreePolicy":
        return dataclasses.replace(self, provenance=dataclasses.replace(self.provenance, **changes))

    def save(self, path: PathLike) -> Path:
        """Write the policy as JSON."""
        return write_file(path, _written_by("policy.storage:to_json", self))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, TreePolicy):
            return NotImplemented
        return self.rules_hash == other.rules_hash and self.schema == other.schema

    def __hash__(self) -> int:
        return hash(self.rules_hash)

    def __repr__(self) -> str:
        return f"TreePolicy(n_splits={self.n_splits}, n_terms={self.n_terms}, depth={self.depth})"

    def __str__(self) -> str:
        return _written_by("policy.printing:format_rules", self)

    def _repr_svg_(self) -> str:
        return _written_by("exporters.picture:to_svg", self)


def _written_by(writer: str, policy: TreePolicy) -> str:
    """The writers of a policy are built on it, so it knows them by name alone."""
    text: str = pkgutil.resolve_name(f"treepolicy.{writer}")(policy)
    return text


def _memory(state: Any, episode_start: Any, shape: tuple[int, int]) -> Floats:
    """From the arguments of Stable-Baselines3's `predict`, which it leaves unchanged."""
    is_missing = state is None or state is _OMITTED
    try:
        memory = np.zeros(shape) if is_missing else np.array(state, np.float64).reshape(shape)
        starts = state is None if episode_start is None else episode_start
        starts = np.broadcast_to(np.asarray(starts, bool), shape[0])
    except (TypeError, ValueError) as error:
        raise InputError(
            "`state` must be what predict last returned, or None, and `episode_start` must "
            f"have a value for each of the {shape[0]} observations."
        ) from error
    if is_missing and not starts.all():
        raise InputError(
            "This policy has signals with memory, which predict needs back at each step. Write "
            "`action, state = policy.predict(observation, state)`, with state = None at the start "
            "of each episode; or use policy.controller()."
        )
    memory[starts] = 0
    return memory


def _checked_fallback(row: Sequence[float], actions: Actions) -> tuple[float, ...]:
    """As the environment gets it, so that it is saved, played and exported alike."""
    if len(row) != actions.size:
        raise PolicyError(f"A fallback has a value for each of: {', '.join(actions.output_names)}.")
    for output, value in zip(actions.outputs, row, strict=True):
        is_choice = not output.choices or value in output.choices.values()
        if not (math.isfinite(value) and is_choice and (value % 1 == 0 or not output.is_whole)):
            raise PolicyError(f"The fallback's {value:g} is no value of '{output.name}'.")
    # In a float32 action's own type, 0.3 meets a bound of 0.3.
    taken, low, high = (
        actions.as_row(actions.from_row(values))
        for values in (row, *np.where(np.isfinite(actions.bounds), actions.bounds, row))
    )
    for output in actions.outputs:
        is_exact = not output.is_whole or taken[output.index] == row[output.index]
        if not (is_exact and low[output.index] <= taken[output.index] <= high[output.index]):
            raise PolicyError(
                f"The fallback's {row[output.index]:g} is outside the bounds of '{output.name}', "
                f"{output.low:g} to {output.high:g}."
            )
    return tuple(value + 0.0 for value in taken)
