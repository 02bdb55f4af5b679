"""An ONNX model, put together one operator at a time, and graphs and expressions in it.

Unless its shape is stated, a value is (batch, 1) or a constant.
"""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from treepolicy.errors import import_extra
from treepolicy.language.expression import TRUTH_OPS, Expression
from treepolicy.policy import Graph
from treepolicy.policy.arrays import Terms

# Old enough for every runtime in use.
OPSET, IR_VERSION = 17, 8

Shape = tuple[int, ...]
Places = Mapping[str, Callable[[int], str]]

_OPERATORS = {"+": "Add", "-": "Sub", "*": "Mul", "/": "Div", "neg": "Neg", "abs": "Abs"}
_OPERATORS |= {"sqrt": "Sqrt", "tanh": "Tanh", "and": "And", "or": "Or", "not": "Not"}
_OPERATORS |= {">": "Greater", ">=": "GreaterOrEqual", "<": "Less", "<=": "LessOrEqual"}
# After two halvings a tangent is under 0.2, and the next term of its series under 1e-18.
_HALVINGS, _SERIES_TERMS = 2, 12


class OnnxBuilder:
    """Each operator is a method, as in `op.Add(x, 1.0)`, and gives the name of its result.

    An operand that is no name is a constant. Floats take the type `real`, that of the arithmetic.
    Inner names hold a slash, which no input's or output's does.
    """

    def __init__(self, real: str) -> None:
        self.real = real
        self._onnx = import_extra("onnx", extra="onnx", purpose="Exporting to ONNX")
        self._graph = self._onnx.GraphProto(name="policy")

    def __getattr__(self, operator: str) -> Callable[..., str]:
        def apply(*operands: Any, **attributes: Any) -> str:
            names = [each if isinstance(each, str) else self.constant(each) for each in operands]
            node = self._onnx.helper.make_node(operator, names, [], **attributes)
            node.output.append(name := f"{operator}/{len(self._graph.node)}")
            node.name = name  # Older runtimes derive clashing names from empty ones.
            self._graph.node.append(node)
            return name

        return apply

    def constant(self, values: ArrayLike, name: str = "") -> str:
        array, name = np.asarray(values), name or f"constant/{len(self._graph.initializer)}"
        dtype = {"f": self.real, "b": "bool"}.get(array.dtype.kind, "int64")
        self._graph.initializer.append(
            self._onnx.numpy_helper.from_array(array.astype(dtype), name)
        )
        return name

    def input(self, name: str, dtype: DTypeLike, shape: Shape) -> str:
        self._graph.input.append(self._declared(name, dtype, ["batch", *shape]))
        return name

    def optional_input(self, name: str, default: float) -> str:
        """One number for the whole batch."""
        self._graph.input.append(self._declared(name, self.real, []))
        return self.constant(float(default), name)

    def output(self, name: str, value: str, dtype: DTypeLike, shape: Shape = ()) -> None:
        self.reshape(value, shape)
        self._graph.node[-1].output[0] = name
        self._graph.output.append(self._declared(name, dtype, ["batch", *shape]))

    def serialise(self, description: str, metadata: dict[str, str]) -> bytes:
        helper, graph = self._onnx.helper, self._graph
        # Runtimes warn of what no output needs.
        needed = {value.name for value in (*graph.input, *graph.output)}
        for place in reversed(range(len(graph.node))):
            if graph.node[place].output[0] in needed:
                needed.update(graph.node[place].input)
            else:
                del graph.node[place]
        for place in reversed(range(len(graph.initializer))):
            if graph.initializer[place].name not in needed:
                del graph.initializer[place]
        versions = {"ir_version": IR_VERSION, "opset_imports": [helper.make_opsetid("", OPSET)]}
        model = helper.make_model(
            graph, producer_name="treepolicy", doc_string=description, **versions
        )
        helper.set_model_props(model, metadata)
        return bytes(model.SerializeToString())

    def _declared(self, name: str, dtype: DTypeLike, shape: Sequence[int | str]) -> Any:
        return self._onnx.helper.make_tensor_value_info(name, self._element_type(dtype), shape)

    def _element_type(self, dtype: DTypeLike) -> int:
        return int(self._onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def cast(self, value: str, dtype: DTypeLike | None = None) -> str:
        return self.Cast(value, to=self._element_type(dtype or self.real))

    def join(self, *columns: str) -> str:
        return self.Concat(*columns, axis=1)

    def columns(self, value: str, places: ArrayLike) -> str:
        return self.Gather(value, places, axis=1)

    def reshape(self, value: str, shape: Shape = ()) -> str:
        """Gives each row of the batch this shape."""
        return self.Reshape(value, [-1, *shape])

    def least(self, a: str, b: str) -> str:
        """As Python's `min`. Runtimes differ on what Min makes of NaN."""
        return self.Where(self.Less(b, a), b, a)

    def greatest(self, a: str, b: str) -> str:
        return self.Where(self.Greater(b, a), b, a)

    def clamp(self, value: str, low: ArrayLike, high: ArrayLike) -> str:
        low, high = (self.constant(np.asarray(end, float)) for end in (low, high))
        return self.least(self.greatest(value, low), high)

    def all(self, holds: str) -> str:
        """For each row, whether all its columns hold."""
        return self.cast(self.ReduceMin(self.cast(holds, "int32"), axes=[1]), "bool")

    def is_finite(self, values: str) -> str:
        difference = self.Sub(values, values)  # NaN for infinity too.
        return self.Equal(difference, difference)


def route(op: OnnxBuilder, graph: Graph, x: str, root: str) -> str:
    """The leaf of each row. A graph is a set of tables, and a row takes one step through them for
    each level of depth. A leaf leads to itself. `root` is 0 for each row.
    """
    node, ends = root, np.arange(graph.n_splits, graph.n_nodes)
    sums = sum_of(op, [terms for terms, *_ in graph.splits] + [()] * len(ends), x)
    thresholds = op.constant(np.pad(graph.thresholds, (0, len(ends))))
    no, yes = (op.constant(np.append(side, ends)) for side in graph.children.T)
    for _ in range(graph.depth):
        holds = op.Greater(sums(node), op.Gather(thresholds, node))
        node = op.Where(holds, op.Gather(yes, node), op.Gather(no, node))
    return op.Sub(node, graph.n_splits)


def sum_of(op: OnnxBuilder, table: Sequence[Terms], x: str) -> Callable[[str], str]:
    """A function from each row's place in `table` to its sum of those terms."""
    width = max(1, *map(len, table))
    padded = np.array([[*terms, *[(0, 0.0)] * (width - len(terms))] for terms in table], float)
    columns, weights = op.constant(padded[..., 0].astype(int)), op.constant(padded[..., 1])

    def add_up(places: str) -> str:
        places = op.reshape(places)
        values = op.GatherElements(x, op.Gather(columns, places), axis=1)
        # A running sum goes from left to right, as `act` does. MatMul does not promise that.
        return op.columns(op.CumSum(op.Mul(op.Gather(weights, places), values), 1), [width - 1])

    return add_up


def compute(op: OnnxBuilder, places: Places, tree: Expression) -> str:
    """`places` gives each kind of place, such as an "input", by its index."""
    number = functools.partial(compute, op, places)
    if tree.op == "number":
        return op.constant(float(tree.value))
    if not tree.operands:
        return places[tree.op](tree.index)
    if tree.op in TRUTH_OPS:
        return op.cast(holds(op, places, tree))
    if tree.op == "select":
        return op.Where(holds(op, places, tree.operands[0]), *map(number, tree.operands[1:]))
    composed: dict[str, Callable[..., str]] = {
        "min": op.least,
        "max": op.greatest,
        "clip": lambda value, low, high: op.least(op.greatest(value, low), high),
        "atan2": functools.partial(_atan2, op),
    }
    return (composed.get(tree.op) or getattr(op, _OPERATORS[tree.op]))(*map(number, tree.operands))


def holds(op: OnnxBuilder, places: Places, tree: Expression) -> str:
    if tree.op not in TRUTH_OPS:
        return op.Not(op.Equal(compute(op, places, tree), 0.0))
    operand = holds if tree.op in ("and", "or", "not") else compute
    operator: Callable[..., str] = getattr(op, _OPERATORS.get(tree.op, "Equal"))
    result = operator(*(operand(op, places, each) for each in tree.operands))
    return op.Not(result) if tree.op == "!=" else result


def _atan2(op: OnnxBuilder, y: str, x: str) -> str:
    """ONNX has no Atan2. The angle is found in the first octant, and reflected from there."""
    rise, run = op.Abs(y), op.Abs(x)
    is_steep = op.Greater(rise, run)
    short, long = op.Where(is_steep, run, rise), op.Where(is_steep, rise, run)
    angle = _atan(op, op.Div(short, op.Where(op.Equal(long, 0.0), 1.0, long)))
    angle = op.Where(is_steep, op.Sub(math.pi / 2, angle), angle)
    angle = op.Where(op.Less(x, 0.0), op.Sub(math.pi, angle), angle)
    return op.Where(op.Less(y, 0.0), op.Sub(0.0, angle), angle)


def _atan(op: OnnxBuilder, tangent: str) -> str:
    """Of a tangent from 0 to 1. onnxruntime has no Atan for float64, so that takes a series."""
    if op.real == "float32":
        return op.Atan(tangent)
    for _ in range(_HALVINGS):
        secant = op.Sqrt(op.Add(1.0, op.Mul(tangent, tangent)))
        tangent = op.Div(tangent, op.Add(1.0, secant))
    square, series = op.Mul(tangent, tangent), op.constant(0.0)
    for term in reversed(range(_SERIES_TERMS)):
        series = op.Sub(1 / (2 * term + 1), op.Mul(square, series))
    return op.Mul(op.Mul(tangent, series), 2.0**_HALVINGS)
