"""Puts an ONNX model together, one operation at a time."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from treepolicy.errors import import_extra

# Old enough for every runtime in use.
OPSET, IR_VERSION = 17, 8

Shape = tuple[int, ...]


class ModelBuilder:
    """Values are passed by name. Inner names hold a slash, which no input's or output's does.

    `real` is the type of the arithmetic.
    """

    def __init__(self, real: str) -> None:
        self.real = real
        self._onnx = import_extra("onnx", extra="onnx", purpose="Exporting to ONNX")
        self._graph = self._onnx.GraphProto(name="policy")

    def input(self, name: str, dtype: DTypeLike, shape: Shape) -> str:
        self._graph.input.append(self._batch_of(name, dtype, shape))
        return name

    def optional_input(self, name: str, default: float) -> str:
        """One number for the whole batch."""
        info = self._onnx.helper.make_tensor_value_info(name, self._element_type(self.real), [])
        self._graph.input.append(info)
        tensor = self._onnx.numpy_helper.from_array(np.asarray(default, self.real), name)
        self._graph.initializer.append(tensor)
        return name

    def output(self, name: str, value: str, dtype: DTypeLike, shape: Shape) -> None:
        self._graph.node.append(self._onnx.helper.make_node("Identity", [value], [name]))
        self._graph.output.append(self._batch_of(name, dtype, shape))

    def constant(self, values: ArrayLike, dtype: DTypeLike | None = None) -> str:
        name = f"constant/{len(self._graph.initializer)}"
        tensor = self._onnx.numpy_helper.from_array(np.asarray(values, dtype or self.real), name)
        self._graph.initializer.append(tensor)
        return name

    def integers(self, values: ArrayLike) -> str:
        return self.constant(values, np.int64)

    def apply(self, operator: str, *values: str, **attributes: Any) -> str:
        name = f"{operator}/{len(self._graph.node)}"
        self._graph.node.append(self._onnx.helper.make_node(operator, values, [name], **attributes))
        return name

    def where(self, holds: str, value: str, otherwise: str) -> str:
        return self.apply("Where", holds, value, otherwise)

    def both(self, a: str, b: str) -> str:
        return self.apply("And", a, b)

    def either(self, a: str, b: str) -> str:
        return self.apply("Or", a, b)

    def negate(self, holds: str) -> str:
        return self.apply("Not", holds)

    def join(self, *columns: str) -> str:
        return self.apply("Concat", *columns, axis=1)

    def cast(self, value: str, dtype: DTypeLike) -> str:
        return self.apply("Cast", value, to=self._element_type(dtype))

    def reshape(self, value: str, shape: Shape) -> str:
        """Gives each row of the batch this shape."""
        return self.apply("Reshape", value, self.integers([-1, *shape]))

    def columns(self, value: str, places: ArrayLike) -> str:
        return self.apply("Gather", value, self.integers(places), axis=1)

    def least(self, a: str, b: str) -> str:
        """As Python's `min`. Runtimes differ on what Min makes of NaN."""
        return self.where(self.apply("Less", b, a), b, a)

    def greatest(self, a: str, b: str) -> str:
        return self.where(self.apply("Greater", b, a), b, a)

    def clamp(self, value: str, low: ArrayLike, high: ArrayLike) -> str:
        return self.least(self.greatest(value, self.constant(low)), self.constant(high))

    def all(self, holds: str) -> str:
        """For each row whether all its entries hold, as (batch, 1)."""
        return self.cast(self.apply("ReduceMin", self.cast(holds, np.int32), axes=[1]), np.bool_)

    def is_finite(self, values: str) -> str:
        difference = self.apply("Sub", values, values)  # NaN for infinity too.
        return self.apply("Equal", difference, difference)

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
        model = helper.make_model(
            self._graph,
            ir_version=IR_VERSION,
            opset_imports=[helper.make_opsetid("", OPSET)],
            producer_name="treepolicy",
            doc_string=description,
        )
        helper.set_model_props(model, metadata)
        return bytes(model.SerializeToString())

    def _batch_of(self, name: str, dtype: DTypeLike, shape: Shape) -> Any:
        element_type = self._element_type(dtype)
        return self._onnx.helper.make_tensor_value_info(name, element_type, ["batch", *shape])

    def _element_type(self, dtype: DTypeLike) -> int:
        return int(self._onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
