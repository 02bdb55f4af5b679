"""The LSTM before a RecurrentPPO's actor, rebuilt from its weights and played in NumPy."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from treepolicy.controllers.sb3.archive import Archive

Array = NDArray[Any]


class Lstm:
    """As `torch.nn.LSTM`, for one sequence that each call continues."""

    def __init__(self, archive: Archive) -> None:
        own = {
            name.removeprefix("lstm_actor."): tensor.float().numpy()
            for name, tensor in archive.weights.items()
            if name.startswith("lstm_actor.")
        }
        self.n_parameters = sum(array.size for array in own.values())
        self._layers = [
            (
                own[f"weight_ih_l{layer}"],
                own[f"weight_hh_l{layer}"],
                own.get(f"bias_ih_l{layer}", 0) + own.get(f"bias_hh_l{layer}", 0),
            )
            for layer in range(sum(name.startswith("weight_ih") for name in own))
        ]
        self.reset()

    def reset(self) -> None:
        zeros = (np.zeros(recurrent.shape[1], np.float32) for _, recurrent, _ in self._layers)
        self._states = [(hidden, hidden) for hidden in zeros]

    def __call__(self, x: Array) -> Array:
        return np.array([self._step(row) for row in np.atleast_2d(x)]).reshape(*x.shape[:-1], -1)

    def _step(self, values: Array) -> Array:
        states = []
        for (weights, recurrent, bias), (hidden, cell) in zip(
            self._layers, self._states, strict=True
        ):
            enter, keep, new, leave = (weights @ values + recurrent @ hidden + bias).reshape(4, -1)
            cell = expit(keep) * cell + expit(enter) * np.tanh(new)
            values = expit(leave) * np.tanh(cell)
            states.append((values, cell))
        self._states = states
        return values
