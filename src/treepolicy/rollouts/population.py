"""`Population`: many policies in one set of arrays, so that one call acts for all their copies."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from treepolicy.environments.copies import Flags
from treepolicy.environments.masks import Masks
from treepolicy.policy import Floats, Ints, TreePolicy
from treepolicy.policy.compiled import SparseRows, descend, sparse_rows, weighted_sum
from treepolicy.policy.jit import jit
from treepolicy.policy.leaves import first_allowed
from treepolicy.rollouts.bytecode import ENCODE, START, UPDATE, Bytecode, execute

_BYTECODES_KEPT = 2_048
_bytecodes: dict[Any, Bytecode] = {}


class Population:
    """Its policies observe and drive the same things, and each acts as its own controller does."""

    def __init__(self, policies: Sequence[TreePolicy], *, is_masked: bool = False) -> None:
        self._policies, self._actions = policies, policies[0].schema.actions
        self._bytecodes = list(map(_bytecode_of, policies))
        self._reads_action = any(bytecode.reads_action for bytecode in self._bytecodes)
        self._graphs, self._code = _packed_graphs(policies), _packed_code(self._bytecodes)
        distinct = {id(policy.schema.actions): policy.schema.actions for policy in policies}
        self._heads = list(dict.fromkeys(distinct.values()))
        if is_masked:
            leaves: list[Any] = [policy.graph.leaves for policy in policies]
            self._orders = np.vstack(
                [p.graph.leaf_orders(len(self._actions.names)) for p in policies]
            )
            self._first_leaves = np.cumsum([0, *map(len, leaves)])

    def reset(self, policy_of_copy: Ints) -> None:
        """Each copy begins an episode, with this policy."""
        self._policy_of_copy, size = policy_of_copy, len(policy_of_copy)
        self._registers = np.zeros((size, max(code.n_registers for code in self._bytecodes)))
        self._phases, self._leaves = np.full(size, START), np.zeros(size, np.int64)
        self._outputs, self._taken = np.zeros((2, size, self._actions.size))
        heads = np.array([self._heads.index(policy.schema.actions) for policy in self._policies])
        self._head_of_copy = heads[policy_of_copy, None]

    def act(self, inputs: Floats, playing: Flags, masks: Masks | None = None) -> Any:
        """An action for each row of inputs. A copy that is not `playing` gets any valid one."""
        outputs = self._outputs
        n_faulty = _step(
            self._code,
            self._graphs,
            (self._policy_of_copy, playing, self._phases, self._leaves),
            (np.ascontiguousarray(inputs), self._taken, self._registers, outputs),
        )
        if masks is not None:
            orders = self._orders[self._first_leaves[self._policy_of_copy] + self._leaves]
            outputs[:, 0] = first_allowed(orders, self._actions.allowed(masks))
        rows = self._heads[0].apply_rule(outputs)
        for number, head in enumerate(self._heads[1:], 1):
            rows = np.where(self._head_of_copy == number, head.apply_rule(outputs), rows)
        for copy in np.flatnonzero(playing & (self._phases == ENCODE)).tolist() if n_faulty else ():
            mask = None if masks is None else masks[copy]
            rows[copy] = self._faulty_step(copy, inputs[copy], mask)
        actions = self._actions.from_rows(rows)
        if self._reads_action:
            self._taken[:] = np.reshape(self._actions.as_rows(actions), self._taken.shape)
        return actions

    def _faulty_step(self, copy: int, inputs: Floats, mask: Any) -> Any:
        """The reference acts, and updates the copy's state."""
        number = self._policy_of_copy[copy]
        policy, state = self._policies[number], self._bytecodes[number].state
        memory = self._registers[copy, state].tolist()
        outcome = policy.reference.step(policy.schema.entries_of(inputs), memory, mask)
        self._registers[copy, state] = outcome.state
        return outcome.action


def _bytecode_of(policy: TreePolicy) -> Bytecode:
    # By the schema's identity, since hashing a hundred signals takes longer than the rest of this.
    read = policy.read_columns.tobytes()
    key = id(policy.schema), read, policy.provenance.requirements, policy.fallback is None
    if key not in _bytecodes:
        if len(_bytecodes) >= _BYTECODES_KEPT:
            _bytecodes.clear()
        # It keeps the schema, and so that identity, alive.
        _bytecodes[key] = Bytecode(
            policy.schema, policy.read_columns, policy.played.schema, is_bounded=not key[-1]
        )
    return _bytecodes[key]


def _packed_code(bytecodes: Sequence[Bytecode]) -> tuple[Ints, Ints, Ints]:
    """All instructions, where each policy's three lists start, and where its action goes."""
    lists = [instructions for bytecode in bytecodes for instructions in bytecode.lists]
    action_registers = np.array([bytecode.state.stop for bytecode in bytecodes])
    return np.concatenate(lists), np.cumsum([0, *map(len, lists)]), action_registers


def _packed_graphs(policies: Sequence[TreePolicy]) -> tuple[Any, ...]:
    """A row for each split, and then for each output of each leaf. For each graph, a table has the
    row of its first split, its number of splits, the row of its first leaf, and its outputs.
    """
    graphs = [graph for policy in policies for graph in policy.graphs]
    weights, biases = [graph.leaf_weights for graph in graphs], [g.leaf_biases for g in graphs]
    blocks = [graph.weights for graph in graphs] + [w.reshape(-1, w.shape[2]) for w in weights]
    sizes, count = np.array([len(block) for block in blocks]), len(graphs)
    firsts, n_outputs = sizes.cumsum() - sizes, [own.shape[1] for own in weights]
    return (
        sparse_rows(blocks),
        np.concatenate([graph.thresholds for graph in graphs] + biases, axis=None, dtype=float),
        np.concatenate([graph.children for graph in graphs]),
        np.column_stack([firsts[:count], sizes[:count], firsts[count:], n_outputs]),
        np.cumsum([0, *(len(policy.graphs) for policy in policies)]),
    )


# It allocates nothing, and counting references to its arrays would take most of its time.
@jit(error_model="numpy", _nrt=False)
def _step(
    bytecode: tuple[Ints, Ints, Ints],
    graphs: tuple[SparseRows, Floats, Ints, Ints, Ints],
    copies: tuple[Ints, Flags, Ints, Ints],
    numbers: tuple[Floats, Floats, Floats, Floats],
) -> int:
    """Fills `outputs`, and gives the number of copies that met something that is not finite.

    Those are left in the phase ENCODE, since whoever acts for them also updates their state.
    """
    code, lists, action_registers = bytecode
    rows, constants, children, table, first_graphs = graphs
    policy_of_copy, playing, phases, leaves = copies
    inputs, taken, registers, outputs = numbers
    n_faulty = 0
    for copy in range(len(inputs)):
        if not playing[copy]:
            continue
        policy, faults, output = policy_of_copy[copy], 0.0, 0
        for place in range(taken.shape[1]):
            registers[copy, action_registers[policy] + place] = taken[copy, place]
        for phase in (phases[copy], ENCODE):
            at = 3 * policy + phase
            faults = execute(code, lists[at], lists[at + 1], inputs, registers, copy)
            if phase == ENCODE:
                break
        for graph in range(first_graphs[policy], first_graphs[policy + 1]):
            root, n_splits = table[graph, 0], table[graph, 1]
            leaf = descend(rows, constants, children, root, n_splits, registers, copy)
            leaves[copy], first = leaf, table[graph, 2] + leaf * table[graph, 3]
            for row in range(first, first + table[graph, 3]):
                total = weighted_sum(rows, row, registers, copy) + constants[row]
                faults += 0.0 * total
                outputs[copy, output] = total if faults == 0 else 0.0
                output += 1
        phases[copy] = UPDATE if faults == 0 else ENCODE
        n_faulty += faults != 0
    return n_faulty
