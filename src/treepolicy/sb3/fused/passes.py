"""Forward and backward passes in NumPy, on views of the torch modules' own parameters."""

import math

import numpy as np
from numpy.typing import NDArray
from stable_baselines3.sac.policies import LOG_STD_MAX, LOG_STD_MIN
from torch import Tensor

from treepolicy.learners.dtsemnet.network import RegressionNet
from treepolicy.policy.jit import jit
from treepolicy.sb3.critic import StackedCritic

Array = NDArray[np.float32]


def view(tensor: Tensor) -> Array:
    return tensor.detach().numpy()


class CriticPass:
    """ReLU critics. Values are (critics, batch, 1); gradients are in parameter order."""

    def __init__(self, critic: StackedCritic, batch_size: int) -> None:
        self._weights = [view(weight) for weight in critic.weights]
        self._biases = [view(bias) for bias in critic.biases]
        self.parameters = self._weights + self._biases
        # Reused, because asking the system for fresh pages takes as long as filling them.
        shapes = [(len(bias), batch_size, bias.shape[2]) for bias in self._biases[:-1]]
        self._hidden = [np.empty(shape, np.float32) for shape in shapes]
        self._d_hidden = [np.empty(shape, np.float32) for shape in shapes]

    def forward(self, x: Array, actions: Array) -> Array:
        self._inputs = [np.concatenate([x, actions], axis=1)[None], *self._hidden]
        for layer, hidden in enumerate(self._hidden):
            np.matmul(self._inputs[layer], self._weights[layer], out=hidden)
            _add_bias_and_relu(hidden, self._biases[layer])
        return self._inputs[-1] @ self._weights[-1] + self._biases[-1]

    def parameter_gradients(self, d_values: Array) -> list[Array]:
        layers = self._layer_gradients(d_values)
        ones = np.ones((1, d_values.shape[1]), np.float32)
        d_weights = [x.mT @ d for x, d in zip(self._inputs, layers, strict=True)]
        return d_weights + [ones @ d for d in layers]

    def action_gradient(self, d_values: Array, n_actions: int) -> Array:
        through = self._layer_gradients(d_values)[0] @ self._weights[0][:, -n_actions:].mT
        gradient: Array = through.sum(axis=0)
        return gradient

    def _layer_gradients(self, d_values: Array) -> list[Array]:
        """The gradient at each layer's output, before its ReLU."""
        layers = [*self._d_hidden, d_values]
        for layer in reversed(range(len(self._hidden))):
            product = np.multiply if layers[layer + 1] is d_values else np.matmul
            product(layers[layer + 1], self._weights[layer + 1].mT, out=layers[layer])
            _zero_where_inactive(layers[layer].ravel(), self._hidden[layer].ravel())
        return layers


@jit(fastmath=True)
def _add_bias_and_relu(hidden: Array, bias: Array) -> None:
    for critic in range(hidden.shape[0]):
        for row in range(hidden.shape[1]):
            for unit in range(hidden.shape[2]):
                total = hidden[critic, row, unit] + bias[critic, 0, unit]
                hidden[critic, row, unit] = max(total, np.float32(0))


@jit(fastmath=True)
def _zero_where_inactive(gradient: Array, activation: Array) -> None:
    for i in range(len(gradient)):
        gradient[i] = gradient[i] if activation[i] > 0 else np.float32(0)


class ActorPass:
    """The squashed Gaussian tree, with the straight-through gradient for its splits."""

    def __init__(self, tree: RegressionNet) -> None:
        assert tree.router.path_matrix is not None
        self._paths = view(tree.router.path_matrix)
        self._split_weights, self._split_biases, weights, biases = map(view, tree.parameters())
        shape = (tree.n_outputs, tree.router.n_leaves)
        self._leaf_weights = weights.reshape(*shape, -1).transpose(1, 0, 2)
        self._leaf_biases = biases.reshape(shape).T

    def forward(self, x: Array, noise: Array) -> tuple[Array, Array]:
        """Actions and their log-probabilities, as (batch, actions) and (batch, 1)."""
        self._x, self._z = x, x @ self._split_weights.T + self._split_biases
        self._penalties = np.hstack([self._z, -self._z]).clip(0, np.inf) @ self._paths
        self._leaves = self._penalties.argmin(axis=1)
        outputs = (self._leaf_weights[self._leaves] @ x[:, :, None])[:, :, 0]
        outputs += self._leaf_biases[self._leaves]
        mean, free_log_std = outputs[:, : noise.shape[1]], outputs[:, noise.shape[1] :]
        log_std = free_log_std.clip(LOG_STD_MIN, LOG_STD_MAX)
        self._is_unclamped = log_std == free_log_std
        self._offset = np.exp(log_std) * noise
        self._actions = np.tanh(mean + self._offset)
        self._slope = 1 - self._actions**2
        surprise = 0.5 * (noise**2 + math.log(2 * math.pi)) + log_std + np.log(self._slope + 1e-6)
        return self._actions, -surprise.sum(axis=1, keepdims=True)

    def parameter_gradients(self, d_actions: Array, d_log_prob: float) -> list[Array]:
        x, z, (n_leaves, n_outputs, _) = self._x, self._z, self._leaf_weights.shape
        d_mean = (d_actions + d_log_prob * 2 * self._actions / (self._slope + 1e-6)) * self._slope
        d_outputs = np.hstack([d_mean, (d_mean * self._offset - d_log_prob) * self._is_unclamped])
        d_maps = (d_outputs[:, :, None] * x[:, None]).reshape(len(x), -1)
        reached = np.eye(n_leaves, dtype=np.float32)[self._leaves]
        d_leaf_weights = (reached.T @ d_maps).reshape(n_leaves, n_outputs, -1).transpose(1, 0, 2)

        d_shares = (
            d_maps @ self._leaf_weights.reshape(n_leaves, -1).T + d_outputs @ self._leaf_biases.T
        )
        soft = np.exp(-self._penalties.clip(0, 50))  # The clip keeps clear of slow subnormals.
        soft /= soft.sum(axis=1, keepdims=True)
        d_penalties = soft * ((soft * d_shares).sum(axis=1, keepdims=True) - d_shares)
        d_edges = d_penalties @ self._paths.T
        d_z = d_edges[:, : z.shape[1]] * (z > 0) - d_edges[:, z.shape[1] :] * (z < 0)
        return [d_z.T @ x, d_z.sum(axis=0), d_leaf_weights, d_outputs.T @ reached]
