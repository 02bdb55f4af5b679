"""The columns that a policy reads, as instructions on a row of registers.

Instructions are data, so one compiled loop serves policies of any structure, and each computes
only its own signals. The first registers are `x`; the state and the action follow.
"""

import math
from typing import Any

import numpy as np

from treepolicy.language.expression import Expression
from treepolicy.policy import Floats, Ints, Schema
from treepolicy.policy.faults import column_expression
from treepolicy.policy.jit import jit

# The three lists of instructions. A step runs one of the first two, and then the third.
START, UPDATE, ENCODE = range(3)

# An instruction's number is its place here. numba needs each as a constant.
OPERATIONS = (
    *("copy", "input", "number", "+", "-", "*", "/", "select", "clip", "min", "max", "neg", "abs"),
    *(">", ">=", "<", "<=", "==", "!=", "and", "or", "not"),
    *("atan2", "sqrt", "tanh", "within", "whole", "finite or"),
)
_COPY, _INPUT, _NUMBER, _ADD, _SUBTRACT, _TIMES, _OVER, _SELECT, _CLIP, _MIN, _MAX = range(11)
_NEG, _ABS, _ABOVE, _AT_LEAST, _BELOW, _AT_MOST, _EQUAL, _UNEQUAL, _AND, _OR, _NOT = range(11, 22)
_ATAN2, _SQRT, _TANH, _WITHIN, _WHOLE, _FINITE_OR = range(22, 28)


class Bytecode:
    """`lists[START | UPDATE | ENCODE]` have a row for each instruction: its operation, the register
    that it writes, and three operands. A `number` has its value's bits as the first of those.
    """

    def __init__(self, schema: Schema, is_read: Any, played: Schema, *, is_bounded: bool) -> None:
        """`played` is `schema` with at least the signals that are read. The state is its state."""
        self.schema, program, self._is_bounded = schema, played.program, is_bounded
        self.reads_action = program.reads_action
        self.state = slice(len(self.schema.columns), len(self.schema.columns) + program.n_state)
        self.n_registers = self.state.stop + self.schema.actions.size
        self._lists: list[list[tuple[int, ...]]] = [[], [], []]
        self._known: dict[tuple[str, Any], int] = {}

        self._section, self._values = ENCODE, list[int]()
        for _, tree in program.values:
            self._values.append(self._compute(tree))
        names = [signal.name for signal in played.signals]
        for number in np.flatnonzero(is_read).tolist():
            column = self.schema.columns[number]
            if number >= self.schema.n_feature_columns:
                value = self._values[program.signals[names.index(column.name)]]
                self._emit("copy", value, to=number)
            else:
                tree = column_expression(schema, number)
                op, operands = (tree.op, tree.operands) if tree.operands else ("copy", (tree,))
                self._emit(op, *map(self._compute, operands), to=number)

        # These run at the next step, once the action is known. The inputs are still this step's.
        self._section = UPDATE
        updates = [self._emit("copy", self._compute(update)) for _, update in program.updates]
        for slot, update in enumerate(updates, self.state.start):
            self._emit("finite or", update, slot, to=slot)
            self._lists[START].append((_NUMBER, slot, 0, 0, 0))
        self.lists = [np.array(rows, np.int64).reshape(-1, 5) for rows in self._lists]

    def _compute(self, tree: Expression) -> int:
        """The register that then holds it."""
        match tree.op:
            case "number":
                return self._number(tree.value)
            case "input":
                return self._input(tree.index)
            case "value":
                return self._values[tree.index]
            case "state":
                return self.state.start + tree.index
            case "action":
                return self.state.stop + tree.index
        return self._emit(tree.op, *map(self._compute, tree.operands))

    def _number(self, value: float) -> int:
        bits = int(np.float64(value).view(np.int64))
        if ("number", bits) not in self._known:
            self._known["number", bits] = self._emit("number", bits, section=START)
        return self._known["number", bits]

    def _input(self, source: int) -> int:
        if ("input", source) not in self._known:
            self._known["input", source] = read = self._emit("input", source, section=ENCODE)
            feature = self.schema.features[source]
            if self._is_bounded or not feature.is_numeric:
                self._emit("within", read, *map(self._number, feature.bounds), section=ENCODE)
            if not feature.is_numeric:
                self._emit("whole", read, section=ENCODE)
        return self._known["input", source]

    def _emit(
        self, operation: str, *operands: int, to: int | None = None, section: int | None = None
    ) -> int:
        if to is None:
            to, self.n_registers = self.n_registers, self.n_registers + 1
        row = (OPERATIONS.index(operation), to, *operands, 0, 0, 0)[:5]
        self._lists[self._section if section is None else section].append(row)
        return to


def encode_episodes(schema: Schema, inputs: Floats, actions: Any, lengths: Ints) -> Floats:
    """`x` at each step of these episodes, or a row of NaN where it cannot be computed."""
    bytecode = Bytecode(schema, [True] * len(schema.columns), schema, is_bounded=False)
    x, registers = np.empty((len(inputs), len(schema.columns))), np.zeros((1, bytecode.n_registers))
    steps = np.array(inputs), np.array(actions, np.float64).reshape(len(inputs), -1), lengths
    _encode(tuple(bytecode.lists), bytecode.state.stop, steps, registers, x)
    return x


@jit(error_model="numpy", _nrt=False)  # It allocates nothing, so it need not count references.
def _encode(lists: Any, action_register: int, steps: Any, registers: Floats, x: Floats) -> None:
    (start, update, encode), (inputs, actions, lengths) = lists, steps
    step = 0
    for length in lengths:
        for since_reset in range(length):
            first = update if since_reset else start
            for code in (first, encode):
                faults = execute(code, 0, len(code), inputs[step : step + 1], registers, 0)
            for column in range(x.shape[1]):
                x[step, column] = registers[0, column] if faults == 0 else math.nan
            for place in range(actions.shape[1]):
                registers[0, action_register + place] = actions[step, place]
            step += 1


@jit(inline="always", error_model="numpy")
def execute(code: Ints, start: int, stop: int, inputs: Floats, registers: Floats, at: int) -> float:
    """Runs these instructions for row `at`. Gives NaN if any result was not finite, and else 0.

    Each operation gives what its namesake among the signals' own does, to the bit.
    """
    faults = 0.0
    for line in range(start, stop):
        op, to, first = code[line, 0], np.uint32(code[line, 1]), code[line, 2]
        if op == _NUMBER:
            registers[at, to] = np.int64(first).view(np.float64)
            continue
        a = inputs[at, np.uint32(first)] if op == _INPUT else registers[at, np.uint32(first)]
        b, c = registers[at, np.uint32(code[line, 3])], registers[at, np.uint32(code[line, 4])]
        registers[at, to] = result = _result(op, a, b, c)
        faults += 0.0 * result
    return faults


@jit(error_model="numpy")
def _result(op: int, a: float, b: float, c: float) -> float:  # noqa: C901  # A switch.
    if op in (_COPY, _INPUT):
        return a
    if op == _ADD:
        return a + b
    if op == _SUBTRACT:
        return a - b
    if op == _TIMES:
        return a * b
    if op == _OVER:
        return a / b
    if op == _SELECT:
        return b if a else c
    if op == _CLIP:
        a = b if b > a else a
        return c if c < a else a
    if op == _MIN:
        return b if b < a else a
    if op == _MAX:
        return b if b > a else a
    if op == _NEG:
        return -a
    if op == _ABS:
        return abs(a)
    if op == _FINITE_OR:
        return a if math.isfinite(a) else b
    if op == _ATAN2:
        return math.atan2(a + 0.0, b + 0.0)
    if op == _SQRT:
        return math.sqrt(a)
    if op == _TANH:
        return math.tanh(a)
    if op == _WITHIN:
        return 0.0 if b <= a <= c else math.nan
    if op == _WHOLE:
        return 0.0 if a == np.floor(a) else math.nan
    return 1.0 if _holds(op, a, b) else 0.0


@jit()
def _holds(op: int, a: float, b: float) -> bool:
    if op == _ABOVE:
        return a > b
    if op == _AT_LEAST:
        return a >= b
    if op == _BELOW:
        return a < b
    if op == _AT_MOST:
        return a <= b
    if op == _EQUAL:
        return a == b
    if op == _UNEQUAL:
        return a != b
    if op == _AND:
        return a != 0 and b != 0
    return a != 0 or b != 0 if op == _OR else a == 0
