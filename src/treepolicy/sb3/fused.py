"""SAC's update with its gradients written out, for networks too small to hide autograd's cost.

It follows `SAC.train` step for step. The tests hold the two to the same parameters.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from stable_baselines3 import SAC
from stable_baselines3.sac.policies import LOG_STD_MAX, LOG_STD_MIN
from torch import Tensor, nn

from treepolicy.learners.dtsemnet.network import RegressionNet
from treepolicy.policy.jit import jit
from treepolicy.sb3.off_policy import GaussianTreeActor

Array = NDArray[np.float32]


class FusedSAC(SAC):
    """Falls back to the stock update for any setting that the passes do not cover."""

    def _is_covered(self) -> bool:
        return (
            self.device.type == "cpu"
            and isinstance(self.observation_space, spaces.Box)
            and isinstance(self.actor, GaussianTreeActor)
            and len(self.actor.tree.router.layers) == 1
            and self.actor.tree.router.path_matrix is not None
            and type(self.critic.activation) is nn.ReLU
            and is_plain_adam(self.actor.optimizer)
            and self.ent_coef_optimizer is not None
            and not getattr(self.policy, "has_gradient_hooks", False)
        )

    def train(self, gradient_steps: int, batch_size: int = 64) -> None:
        if not self._is_covered():
            super().train(gradient_steps, batch_size)
            return
        assert isinstance(self.actor, GaussianTreeActor) and self.replay_buffer is not None
        assert self.ent_coef_optimizer is not None and self.log_ent_coef is not None
        optimizers = [self.ent_coef_optimizer, self.critic.optimizer, self.actor.optimizer]
        self._update_learning_rate(optimizers)
        entropy_adam, critic_adam, actor_adam = map(AdamSteps, optimizers)
        actor, next_actor = ActorPass(self.actor.tree), ActorPass(self.actor.tree)
        critic, target = (CriticPass(c, batch_size) for c in (self.critic, self.critic_target))

        data = self.replay_buffer.sample(gradient_steps * batch_size, self._vec_normalize_env)
        discounts = (1 - data.dones) * (self.gamma if data.discounts is None else data.discounts)
        columns = (data.observations, data.actions, data.rewards, discounts, data.next_observations)
        arrays = (view(c.float()).reshape(gradient_steps, batch_size, -1) for c in columns)
        n_actions = self.actor.n_actions
        noises = view(torch.randn(gradient_steps, 2, batch_size, n_actions))

        for step, (x, taken, rewards, discount, next_x) in enumerate(zip(*arrays, strict=True)):
            actions, log_prob = actor.forward(x, noises[step, 0])
            ent_coef = math.exp(self.log_ent_coef.item())
            entropy_adam.step([-log_prob.mean(axis=0) - float(self.target_entropy)])

            next_actions, next_log_prob = next_actor.forward(next_x, noises[step, 1])
            next_values = target.forward(next_x, next_actions).min(axis=0)
            next_values -= ent_coef * next_log_prob
            errors = critic.forward(x, taken) - (rewards + discount * next_values)
            critic_adam.step(critic.parameter_gradients(errors / batch_size))

            values = critic.forward(x, actions)
            is_lowest = (values == values.min(axis=0)).astype(np.float32)
            d_actions = critic.action_gradient(is_lowest / -batch_size, n_actions)
            actor_adam.step(actor.parameter_gradients(d_actions, ent_coef / batch_size))

            if step % self.target_update_interval == 0:
                for slow, fast in zip(target.parameters, critic.parameters, strict=True):
                    slow += self.tau * (fast - slow)

        self._n_updates += gradient_steps
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        self.logger.record("train/ent_coef", ent_coef)
        self.logger.record("train/actor_loss", np.mean(ent_coef * log_prob - values.min(axis=0)))
        self.logger.record("train/critic_loss", 0.5 * np.sum(errors**2) / batch_size)


def view(tensor: Tensor) -> Array:
    return tensor.detach().numpy()


class CriticPass:
    """Stacked ReLU critics. Values are (critics, batch, 1); gradients are in parameter order."""

    def __init__(self, critic: Any, batch_size: int) -> None:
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

        d_shares = d_maps @ self._leaf_weights.reshape(n_leaves, -1).T
        d_shares += d_outputs @ self._leaf_biases.T
        soft = np.exp(-self._penalties.clip(0, 50))  # The clip keeps clear of slow subnormals.
        soft /= soft.sum(axis=1, keepdims=True)
        d_penalties = soft * ((soft * d_shares).sum(axis=1, keepdims=True) - d_shares)
        d_edges = d_penalties @ self._paths.T
        d_z = d_edges[:, : z.shape[1]] * (z > 0) - d_edges[:, z.shape[1] :] * (z < 0)
        return [d_z.T @ x, d_z.sum(axis=0), d_leaf_weights, d_outputs.T @ reached]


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
            self._slots.append(tuple(view(tensor).reshape(-1, copy=False) for tensor in tensors))

    def step(self, gradients: Sequence[Array]) -> None:
        rate = self._group["lr"] * self._group.get("lr_scale", 1.0)
        (beta1, beta2), eps = self._group["betas"], self._group["eps"]
        for slot, gradient in zip(self._slots, gradients, strict=True):
            _adam(slot, gradient.ravel(), rate, beta1, beta2, eps)


@jit(fastmath=True, error_model="numpy")
def _adam(
    slot: tuple[Array, ...], gradient: Array, rate: float, beta1: float, beta2: float, eps: float
) -> None:
    count, values, first, second = slot
    count[0] += 1
    step_size = np.float32(rate / (1 - beta1 ** count[0]))
    correction = np.float32(1 / math.sqrt(1 - beta2 ** count[0]))
    fade1, fade2, floor = np.float32(1 - beta1), np.float32(1 - beta2), np.float32(eps)
    for i in range(len(values)):
        first[i] += fade1 * (gradient[i] - first[i])
        second[i] += fade2 * (gradient[i] * gradient[i] - second[i])
        values[i] -= step_size * first[i] / (np.sqrt(second[i]) * correction + floor)
