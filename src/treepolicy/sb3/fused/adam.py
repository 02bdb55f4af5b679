"""A step of torch's Adam on its own state, without the bookkeeping that dwarfs a small step."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from treepolicy.policy.jit import jit
from treepolicy.sb3.fused.passes import Array, view


def is_plain_adam(optimizer: torch.optim.Optimizer) -> bool:
    changes = ("weight_decay", "amsgrad", "maximize")
    return type(optimizer) is torch.optim.Adam and not any(map(optimizer.defaults.get, changes))


class AdamSteps:
    def __init__(self, optimizer: torch.optim.Optimizer) -> None:
        (self._group,) = optimizer.param_groups
        self._slots = []
        for parameter in self._group["params"]:
            state = optimizer.state[parameter]
            if not state:
                zeros = torch.zeros_like(parameter)
                state.update(step=torch.tensor(0.0), exp_avg=zeros, exp_avg_sq=zeros.clone())
            tensors = (state["step"], parameter, state["exp_avg"], state["exp_avg_sq"])
            self._slots.append([view(tensor).reshape(-1, copy=False) for tensor in tensors])

    def step(self, gradients: Sequence[Array]) -> None:
        rate = self._group["lr"] * self._group.get("lr_scale", 1.0)
        (beta1, beta2), eps = self._group["betas"], self._group["eps"]
        for (count, values, first, second), gradient in zip(self._slots, gradients, strict=True):
            _adam(count, values, first, second, gradient.ravel(), rate, beta1, beta2, eps)


@jit(fastmath=True, error_model="numpy")
def _adam(
    count: Array,
    values: Array,
    first: Array,
    second: Array,
    gradient: Array,
    rate: float,
    beta1: float,
    beta2: float,
    eps: float,
) -> None:
    count[0] += 1
    step_size = np.float32(rate / (1 - beta1 ** count[0]))
    correction = np.float32(1 / math.sqrt(1 - beta2 ** count[0]))
    fade1, fade2, floor = np.float32(1 - beta1), np.float32(1 - beta2), np.float32(eps)
    for i in range(len(values)):
        first[i] += fade1 * (gradient[i] - first[i])
        second[i] += fade2 * (gradient[i] * gradient[i] - second[i])
        values[i] -= step_size * first[i] / (np.sqrt(second[i]) * correction + floor)
