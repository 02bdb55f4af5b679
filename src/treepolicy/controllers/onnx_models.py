"""An ONNX file as a controller, played by ONNX Runtime."""

import functools
import math
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from treepolicy.controllers.foreign import NetworkController, call, parts, plain_schema
from treepolicy.environments.task import Task
from treepolicy.errors import TeacherError, import_extra
from treepolicy.files import PathLike, check_not_output
from treepolicy.policy import Actions, Floats

# Among several outputs, the first of these is read, or else the first that is not a critic's.
_OUTPUT_NAMES = ("logits", "q_values", "action", "actions")
_extra = functools.partial(import_extra, extra="onnx", purpose="Playing an ONNX file")


class _Input(NamedTuple):
    """`shape` is None along an axis of any length, which a file gives as a name, 0 or -1."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | None, ...]

    @property
    def size(self) -> int:
        return math.prod(length or 1 for length in self.shape)

    @property
    def takes_batches(self) -> bool:
        return self.shape[:1] == (None,)

    def filled(self, values: NDArray[Any]) -> NDArray[Any]:
        shape = [length or 1 for length in self.shape]
        return values.astype(self.dtype).reshape([-1, *shape[1:]] if shape else [])


class OnnxController(NetworkController):
    """It holds the model as bytes, since a session cannot be sent to another process.

    As treepolicy's own exports do, it may take a `mask`, take a `state` and give a `next_state`,
    and give an output for each of several actuators.
    """

    def __init__(self, path: PathLike, task: Task) -> None:
        onnx, model = _extra("onnx"), load_onnx(path)
        self.name, self.actions = f"ONNX {Path(path).name}", task.schema.actions
        self._model: bytes = model.SerializeToString()
        weights = {tensor.name: tensor for tensor in model.graph.initializer}
        self.n_parameters = sum(math.prod(tensor.dims) for tensor in weights.values()) or None
        inputs = [
            _Input(
                given.name,
                onnx.helper.tensor_dtype_to_np_dtype(given.type.tensor_type.elem_type),
                tuple(max(axis.dim_value, 0) or None for axis in given.type.tensor_type.shape.dim),
            )
            for given in model.graph.input
            if given.name not in weights
        ]
        names = [output.name for output in model.graph.output]
        self._outputs = _action_outputs(names, self.actions)
        own = {given.name: given for given in inputs} if "valid" in names else {}
        self._mask = own["mask"] if "mask" in own and own["mask"].dtype == np.bool_ else None
        self._state = own.get("state") if "next_state" in names else None
        self._inputs = [given for given in inputs if given not in (self._mask, self._state)]
        self.needs_mask, self.acts_in_batches = self._mask is not None, self._state is None
        self.reset()
        self._schema = plain_schema(task)
        trial = [task.first_step()[0]]
        self._form = self._fitting_form(trial, task.environment.name)
        self.outputs(trial, masks=self._mask and np.ones((1, self._mask.size), bool))
        self.reset()

    def reset(self, seed: int = 0) -> None:
        self._memory: Any = self._state and self._state.filled(np.zeros(self._state.size))

    def forward(self, observations: Sequence[Any], actions: Any, masks: Any) -> Floats:
        arrays = self._arrays(self._form, observations)
        total = len(arrays[0])
        is_batched = self.acts_in_batches and all(given.takes_batches for given in self._inputs)
        rows = total if is_batched else 1
        outputs = []
        for start in range(0, total, rows):
            pairs = zip(self._inputs, arrays, strict=True)
            feed = {given.name: given.filled(part[start : start + rows]) for given, part in pairs}
            if self._mask is not None:
                feed[self._mask.name] = self._mask.filled(np.array(masks[start : start + rows]))
            answer = call(self._run, f"'{self.name}' failed", feed)
            outputs.append(self.checked(answer, rows))
        return np.vstack(outputs)

    def _run(self, feed: dict[str, NDArray[Any]]) -> Any:
        session = _session(self._model)
        if self._state is None:
            answers = session.run(self._outputs, feed)
        else:
            feed = feed | {self._state.name: self._memory}
            *answers, self._memory = session.run([*self._outputs, "next_state"], feed)
        return answers[0] if len(answers) == 1 else np.column_stack(answers)

    def _arrays(self, form: str, observations: Sequence[Any]) -> list[NDArray[Any]]:
        if form != "parts":
            return [getattr(self._schema, form)(observations)]
        arrays = parts(self._schema, observations)
        if len(arrays) != len(self._inputs):
            return list(arrays.values())
        keys = [_key_in(given.name, arrays) for given in self._inputs]
        keys = [key if keys.count(key) == 1 else None for key in keys]
        rest = (key for key in arrays if key not in keys)
        return [arrays[next(rest) if key is None else key] for key in keys]

    def _fitting_form(self, trial: Sequence[Any], env: str) -> str:
        wanted = [given.size for given in self._inputs]
        for form in ("parts", "flatten_batch", "encode_batch"):
            if [array.size for array in self._arrays(form, trial)] == wanted:
                return form
        found = len(self._schema.features)
        inputs = " and ".join(f"{given.size} values as '{given.name}'" for given in self._inputs)
        raise TeacherError(
            f"'{self.name}' reads {inputs}, but {env} gives {found}. Check --env and --env-kwargs. "
            "If it needs more than the observation, pass a function that calls it: file.py:name."
        )


def _key_in(name: str, keys: Iterable[Any]) -> str | None:
    """The key of a Dict that an input's name ends with, as `obs_goal` or `obs.goal` does."""
    found = (k for k in keys if isinstance(k, str) and re.search(rf"(^|\W|_){re.escape(k)}$", name))
    return max(found, key=len, default=None)


def _action_outputs(names: list[str], actions: Actions) -> list[str]:
    if actions.is_composite and set(actions.output_names) <= set(names):
        return list(actions.output_names)
    if actions.is_composite and names[actions.size : actions.size + 1] == ["valid"]:
        return names[: actions.size]
    first = min(names, key=lambda name: name in ("value", "values"))
    return [next((name for name in _OUTPUT_NAMES if name in names), first)]


def load_onnx(path: PathLike) -> Any:
    """With the weights that an exporter may have put in a file beside it."""
    onnx = _extra("onnx")
    _extra("onnxruntime")
    if not Path(path).is_file():
        raise TeacherError(f"There is no file '{path}'.")
    check_not_output(path)
    try:
        model = onnx.load(str(path), format="protobuf")
        onnx.checker.check_model(model)
    except Exception as error:
        cause = str(error).partition("\n")[0]
        raise TeacherError(f"{path} is damaged, or is not an ONNX model: {cause:.200}") from error
    return model


# A worker gets a new copy of the controller with each job.
@functools.lru_cache(maxsize=4)
def _session(model: bytes) -> Any:
    runtime = _extra("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1  # A step is too small to share among threads.
    options.log_severity_level = 3  # Its warnings are about a model's tidiness.
    return runtime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
