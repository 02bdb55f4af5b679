"""A user's torch module as a controller. How it takes its input is found by trying it."""

import contextlib
import copy
import copyreg
import io
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from treepolicy.controllers.foreign import (
    FunctionController,
    NetworkController,
    as_numpy,
    as_scores,
    call,
    parts,
    plain_schema,
)
from treepolicy.environments.task import Task
from treepolicy.errors import TeacherError
from treepolicy.policy import Controller, Floats, Schema

# Where CleanRL's agents, which have no `forward`, keep their deterministic part.
_ACTORS = ("actor_mean", "actor")
_TRIAL_ROWS = 7

Form = Callable[[Schema, Sequence[Any]], Any]


class ModuleController(NetworkController):
    def __init__(self, module: Any, form: Form, task: Task, name: str) -> None:
        self.name, self.actions = name, task.schema.actions
        self.n_parameters = _count_parameters(module)
        self._module, self._form, self._schema = module, form, plain_schema(task)

    def forward(self, observations: Sequence[Any], actions: Any, masks: Any) -> Floats:
        batch = self._form(self._schema, observations)
        rows = len(next(iter(batch.values())) if isinstance(batch, dict) else batch)
        return self.checked(call(self._answer, f"'{self.name}' failed", batch, rows), rows)

    def _answer(self, batch: Any, rows: int) -> Any:
        module = self._module
        with torch.no_grad():
            answer = module(_tensor(batch, module))
        if not isinstance(answer, tuple):
            return as_numpy(answer)
        if hasattr(module, "action_scale") and hasattr(module, "action_bias"):
            # CleanRL's SAC gives (mean, log_std), before the squashing.
            return as_numpy(answer[0].tanh() * module.action_scale + module.action_bias)
        each = map(as_numpy, answer)
        scores = [one for one in each if as_scores(one, self.actions, rows) is not None]
        if len(scores) != 1:
            raise ValueError(f"it gives {len(answer)} values, and does not say which is the action")
        return scores[0]


class _OneByOne:
    """For a module that takes no batch, or has a memory."""

    def __init__(self, module: Any, function: Callable[[Any], Any], *, as_tensor: bool) -> None:
        self._module, self._function, self._as_tensor = module, function, as_tensor
        self.reset = getattr(module, "reset", None)

    def __call__(self, observation: Any) -> Any:
        given = _tensor(np.asarray(observation), self._module) if self._as_tensor else observation
        with torch.no_grad():
            return self._function(given)


def read_module(module: Any, task: Task, *, name: str, clips: bool) -> Controller:
    module, space = _actor(_frozen_copy(module)), copy.deepcopy(task.observation_space)
    space.seed(0)
    for part in module.modules():
        if isinstance(part, torch.jit.ScriptModule):
            copyreg.pickle(type(part), _pickled_script)
    trial, failures = [space.sample() for _ in range(_TRIAL_ROWS)], []
    if _has_forward(module) and not hasattr(module, "reset"):
        for form in (_as_given, Schema.encode_batch, Schema.flatten_batch):
            batched = ModuleController(module, form, task, name)
            try:
                apart = np.vstack([batched.outputs([one]) for one in trial])
                if np.allclose(batched.outputs(trial), apart, rtol=1e-3, atol=1e-4):
                    return batched
            except TeacherError as error:
                failures.append(error)
    methods = (getattr(module, key, None) for key in ("predict", "act"))
    function = module if _has_forward(module) else next(filter(callable, methods), module)
    for as_tensor in (False, True):
        source = _OneByOne(module, function, as_tensor=as_tensor)
        single = FunctionController(source, task.schema.actions, name=name, clips=clips)
        single.n_parameters = _count_parameters(module)
        try:
            single.reset()
            single.act(trial[0])
            single.reset()
            return single
        except TeacherError as error:
            failures.append(error)
    raise TeacherError(
        f"{failures[0]} A module takes a batch of observations, and gives their actions, logits or "
        "Q-values. For any other, pass a function that calls it for one observation."
    )


def _pickled_script(module: Any) -> tuple[Any, ...]:
    """For the workers. TorchScript has a format of its own, and refuses to be pickled."""
    torch.jit.save(module, saved := io.BytesIO())
    return torch.jit.load, (io.BytesIO(saved.getvalue()),)


def _frozen_copy(module: torch.nn.Module) -> torch.nn.Module:
    """Without dropout, and the caller's module stays in the mode that it is in."""
    # A module that keeps a tensor of its last backward pass cannot be copied.
    with contextlib.suppress(RuntimeError, TypeError):
        module = copy.deepcopy(module)
    return module.eval()


def _has_forward(module: Any) -> bool:
    """Asked of the instance, since TorchScript's class has none to give."""
    return getattr(module.forward, "__func__", None) is not torch.nn.Module.forward


def _actor(module: torch.nn.Module) -> torch.nn.Module:
    """A lone actor beside a critic. Behind a shared trunk it would get the wrong input."""
    children = dict(module.named_children())
    if _has_forward(module) or not children.keys() <= {*_ACTORS, "critic"}:
        return module
    return next((children[key] for key in _ACTORS if key in children), module)


def _as_given(schema: Schema, observations: Sequence[Any]) -> Any:
    if schema.container == "tuple":
        return schema.flatten_batch(observations)
    arrays = parts(schema, observations)
    if schema.container == "dict":
        return arrays
    is_for_an_embedding = arrays[0].ndim == 1 and schema.categories
    return torch.as_tensor(arrays[0], dtype=torch.int64) if is_for_an_embedding else arrays[0]


def _tensor(values: Any, module: torch.nn.Module) -> Any:
    if isinstance(values, dict):
        return {key: _tensor(part, module) for key, part in values.items()}
    like = next((p for p in module.parameters() if p.is_floating_point()), torch.empty(0))
    if isinstance(values, torch.Tensor):
        return values.to(like.device)
    return torch.tensor(values, dtype=like.dtype, device=like.device)


def _count_parameters(module: torch.nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())
