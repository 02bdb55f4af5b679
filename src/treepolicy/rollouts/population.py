"""`Population`: many policies in one set of arrays, so that one call acts for all their copies.

The columns that a policy reads are instructions on a row of registers. Instructions are data, so
one compiled loop serves policies of any structure, and each computes only its own signals. The
first registers are `x`; the state and the action follow.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from treepolicy.environments.masks import Masks
from treepolicy.language.arithmetic import NUMBER_SOURCES
from treepolicy.language.expression import Expression
from treepolicy.policy import Flags, Floats, Ints, Schema, TreePolicy
from treepolicy.policy.compiled import SparseRows, descend, sparse_rows, weighted_sum
from treepolicy.policy.faults import column_expression
from treepolicy.policy.jit import jit
from treepolicy.policy.leaves import first_allowed

Code = NDArray[np.uint32]  # Unsigned indices spare numba its check for negative ones.

_BYTECODES_KEPT = 2_048
_bytecodes: dict[Any, "Bytecode"] = {}

# An instruction's number is its place here, since numba's cache sees a change only to this file.
OPERATIONS = (
    *("copy", "input", "+", "-", "*", "/", "select", "clip", "min", "max", "neg", "abs"),
    *(">", ">=", "<", "<=", "==", "!=", "and", "or", "not"),
    *("atan2", "sqrt", "tanh", "within", "whole", "finite or"),
)
_INPUT = OPERATIONS.index("input")
_SOURCES = NUMBER_SOURCES | {
    "copy": "{a}",
    "input": "{a}",
    "within": "0.0 if {b} <= {a} <= {c} else math.nan",
    "whole": "0.0 if {a} == np.floor({a}) else math.nan",
    "finite or": "{a} if math.isfinite({a}) else {b}",
}


class Bytecode:
    """`code` has a row for each instruction: its operation, the register that it writes, and three
    operands. It computes a step's columns, and from `first_update` on the next state, once the
    action is known. `registers` are those at the start of an episode, constants included.
    """

    def __init__(self, schema: Schema, is_read: Any, played: Schema, *, is_bounded: bool) -> None:
        """`played` is `schema` with at least the signals that are read. The state is its state."""
        self.schema, program, self._is_bounded = schema, played.program, is_bounded
        self.reads_action = program.reads_action
        self.state = slice(len(schema.columns), len(schema.columns) + program.n_state)
        self.registers = [0.0] * (self.state.stop + schema.actions.size)
        self._rows: list[tuple[int, ...]] = []
        self._inputs: dict[int, int] = {}
        self._values: list[int] = []
        for _, tree in program.values:
            self._values.append(self._compute(tree))
        names = [signal.name for signal in played.signals]
        for number in np.flatnonzero(is_read).tolist():
            if number >= schema.n_feature_columns:
                value = self._values[program.signals[names.index(schema.columns[number].name)]]
                self._emit("copy", value, to=number)
            else:
                tree = column_expression(schema, number)
                op, operands = (tree.op, tree.operands) if tree.operands else ("copy", (tree,))
                self._emit(op, *map(self._compute, operands), to=number)
        # The updates run at the next step, so their inputs are read at this one.
        for node in (node for _, update in program.updates for node in update.walk()):
            if node.op == "input":
                self._input(node.index)
        self.first_update = len(self._rows)
        updates = [self._emit("copy", self._compute(update)) for _, update in program.updates]
        for slot, update in enumerate(updates, self.state.start):
            self._emit("finite or", update, slot, to=slot)
        self.code = np.array(self._rows, np.uint32).reshape(-1, 5)

    def _compute(self, tree: Expression) -> int:
        """The register that then holds it."""
        match tree.op:
            case "number":
                return self._register(tree.value)
            case "input":
                return self._input(tree.index)
            case "value":
                return self._values[tree.index]
            case "state":
                return self.state.start + tree.index
            case "action":
                return self.state.stop + tree.index
        return self._emit(tree.op, *map(self._compute, tree.operands))

    def _register(self, value: float = 0.0) -> int:
        self.registers.append(value)
        return len(self.registers) - 1

    def _input(self, source: int) -> int:
        if source not in self._inputs:
            self._inputs[source] = read = self._emit("input", source)
            feature = self.schema.features[source]
            if self._is_bounded or not feature.is_numeric:
                self._emit("within", read, *map(self._register, feature.bounds))
            if not feature.is_numeric:
                self._emit("whole", read)
        return self._inputs[source]

    def _emit(self, operation: str, *operands: int, to: int | None = None) -> int:
        to = self._register() if to is None else to
        self._rows.append((OPERATIONS.index(operation), to, *operands, 0, 0)[:5])
        return to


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
            orders = [policy.graph.leaf_orders(len(self._actions.names)) for policy in policies]
            self._orders, self._first_leaves = np.vstack(orders), np.cumsum([0, *map(len, orders)])

    def reset(self, policy_of_copy: Ints) -> None:
        """Each copy begins an episode, with this policy."""
        self._policy_of_copy, size = policy_of_copy, len(policy_of_copy)
        starts = np.zeros((len(self._bytecodes), max(len(b.registers) for b in self._bytecodes)))
        for row, bytecode in zip(starts, self._bytecodes, strict=True):
            row[: len(bytecode.registers)] = bytecode.registers
        self._registers = starts[policy_of_copy]
        self._awaits_update, self._leaves = np.zeros(size, bool), np.zeros(size, np.int64)
        self._outputs, self._taken = np.zeros((2, size, self._actions.size))
        heads = np.array([self._heads.index(policy.schema.actions) for policy in self._policies])
        self._head_of_copy = heads[policy_of_copy, None]

    def act(self, inputs: Floats, playing: Flags, masks: Masks | None = None) -> Any:
        """An action for each row of inputs. A copy that is not `playing` gets any valid one."""
        outputs = self._outputs
        n_faulty = _step(
            self._code,
            self._graphs,
            (self._policy_of_copy, playing, self._awaits_update, self._leaves),
            (np.ascontiguousarray(inputs), self._taken, self._registers, outputs),
        )
        if masks is not None:
            orders = self._orders[self._first_leaves[self._policy_of_copy] + self._leaves]
            outputs[:, 0] = first_allowed(orders, self._actions.allowed(masks))
        rows = self._heads[0].apply_rule(outputs)
        for number, head in enumerate(self._heads[1:], 1):
            rows = np.where(self._head_of_copy == number, head.apply_rule(outputs), rows)
        for copy in np.flatnonzero(playing & ~self._awaits_update).tolist() if n_faulty else ():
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


def _packed_code(bytecodes: Sequence[Bytecode]) -> tuple[Code, Ints, Ints]:
    """All instructions, where each policy's two parts start, and where its action goes."""
    sizes = [(one.first_update, len(one.code) - one.first_update) for one in bytecodes]
    code, starts = np.concatenate([one.code for one in bytecodes]), np.append(0, np.cumsum(sizes))
    return code, starts, np.array([one.state.stop for one in bytecodes])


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
    bytecode: tuple[Code, Ints, Ints],
    graphs: tuple[SparseRows, Floats, Ints, Ints, Ints],
    copies: tuple[Ints, Flags, Flags, Ints],
    numbers: tuple[Floats, Floats, Floats, Floats],
) -> int:
    """Fills `outputs`, and gives the number of copies that met something that is not finite.

    Those await no update, since whoever acts for them also updates their state.
    """
    code, starts, action_registers = bytecode
    rows, constants, children, table, first_graphs = graphs
    policy_of_copy, playing, awaits_update, leaves = copies
    inputs, taken, registers, outputs = numbers
    n_faulty = 0
    for copy in range(len(inputs)):
        if not playing[copy]:
            continue
        policy, output = policy_of_copy[copy], 0
        first_update = starts[2 * policy + 1]
        if awaits_update[copy]:
            for place in range(taken.shape[1]):
                registers[copy, action_registers[policy] + place] = taken[copy, place]
            execute(code, first_update, starts[2 * policy + 2], inputs, registers, copy)
        faults = execute(code, starts[2 * policy], first_update, inputs, registers, copy)
        for graph in range(first_graphs[policy], first_graphs[policy + 1]):
            root, n_splits = table[graph, 0], table[graph, 1]
            leaf = descend(rows, constants, children, root, n_splits, registers, copy)
            leaves[copy], first = leaf, table[graph, 2] + leaf * table[graph, 3]
            for row in range(first, first + table[graph, 3]):
                total = weighted_sum(rows, row, registers, copy) + constants[row]
                faults += 0.0 * total
                outputs[copy, output] = total if faults == 0 else 0.0
                output += 1
        awaits_update[copy] = faults == 0
        n_faulty += faults != 0
    return n_faulty


def encode_episodes(schema: Schema, inputs: Floats, actions: Any, lengths: Ints) -> Floats:
    """`x` at each step of these episodes, or a row of NaN where it cannot be computed."""
    bytecode = Bytecode(schema, [True] * len(schema.columns), schema, is_bounded=False)
    x, taken = np.empty((len(inputs), len(schema.columns))), np.array(actions, np.float64)
    program = bytecode.code, bytecode.first_update, bytecode.state.stop
    for end, length in zip(lengths.cumsum(), lengths, strict=True):
        own = slice(end - length, end)
        steps = np.array(inputs[own]), taken[own].reshape(length, -1)
        _encode(program, steps, np.array([bytecode.registers]), x[own])
    return x


@jit(error_model="numpy", _nrt=False)  # It allocates nothing, so it need not count references.
def _encode(program: tuple[Code, int, int], steps: Any, registers: Floats, x: Floats) -> None:
    (code, first_update, action_register), (inputs, actions) = program, steps
    for step in range(len(x)):
        faults = execute(code, 0, first_update, inputs[step : step + 1], registers, 0)
        for column in range(x.shape[1]):
            x[step, column] = registers[0, column] if faults == 0 else math.nan
        for place in range(actions.shape[1]):
            registers[0, action_register + place] = actions[step, place]
        execute(code, first_update, len(code), inputs, registers, 0)


@jit(inline="always", error_model="numpy")
def execute(code: Code, start: int, stop: int, inputs: Floats, registers: Floats, at: int) -> float:
    """Runs these instructions for row `at`. Gives NaN if any result was not finite, and else 0."""
    faults = 0.0
    for line in range(start, stop):
        op, to, first = code[line, 0], code[line, 1], code[line, 2]
        a = inputs[at, first] if op == _INPUT else registers[at, first]
        b, c = registers[at, code[line, 3]], registers[at, code[line, 4]]
        registers[at, to] = result = _result(op, a, b, c)
        faults += 0.0 * result
    return faults


def _switch() -> Callable[[int, float, float, float], float]:
    """One function for all operations, from the source that a single policy runs too."""
    lines = ["def result(op, a, b, c):"]
    for number, name in enumerate(OPERATIONS):
        lines.append(f"if op == {number}: return {_SOURCES[name].format(a='a', b='b', c='c')}")
    names: dict[str, Any] = {"__name__": __name__, "math": math, "np": np}
    exec("\n    ".join([*lines, "return math.nan"]), names)
    result: Callable[[int, float, float, float], float] = names["result"]
    return result


_result = jit(error_model="numpy")(_switch())
