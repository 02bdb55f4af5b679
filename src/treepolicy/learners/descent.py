"""What training by mini-batches needs, whatever the tree."""

import contextlib
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from treepolicy.errors import InputError
from treepolicy.policy import Floats

# A small table is passed over several times an epoch, so that it too gets enough steps.
MIN_STEPS_PER_EPOCH = 10


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch, and give the caller's random stream back afterwards."""
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.default_generator.manual_seed(seed)
        yield


def as_tensor(values: Floats) -> Tensor:
    return torch.tensor(values, dtype=torch.float32)


def as_floats(tensor: Tensor) -> Floats:
    return tensor.detach().cpu().numpy().astype(np.float64)


@torch.no_grad()
def set_linear(layer: nn.Module, weights: Floats, biases: Floats) -> None:
    for parameter, values in zip(layer.parameters(), (weights, biases), strict=True):
        parameter.copy_(torch.tensor(values).reshape(parameter.shape))


def epoch_batches(n_rows: int, batch_size: int) -> list[Tensor]:
    """The shuffled rows of each step, in batches of nearly equal size."""
    batches: list[Tensor] = []
    while len(batches) < MIN_STEPS_PER_EPOCH:
        batches += torch.randperm(n_rows).tensor_split(-(-n_rows // batch_size))
    return batches


def take_step(optimiser: torch.optim.Optimizer, loss: Tensor) -> None:
    if not loss.isfinite():
        raise InputError("Training diverged: the loss is not finite. Lower the learning_rate.")
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
