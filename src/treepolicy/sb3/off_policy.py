"""The tree policies of SAC, TD3, DDPG and DQN, with their actors and critics."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.policies import ContinuousCritic
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule
from stable_baselines3.dqn.policies import DQNPolicy, QNetwork
from stable_baselines3.sac.policies import LOG_STD_MAX, LOG_STD_MIN, SACPolicy
from stable_baselines3.sac.policies import Actor as SACActor
from stable_baselines3.td3.policies import Actor as TD3Actor
from stable_baselines3.td3.policies import TD3Policy
from torch import Tensor, nn

from treepolicy.errors import UnsupportedError
from treepolicy.learners.dtsemnet.network import RegressionNet
from treepolicy.policy import Graph, LinearLeaves
from treepolicy.policy.editing import argmax_graph
from treepolicy.sb3.base import TreeBasePolicy, TreeOptions

_LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)
MAX_DQN_ACTIONS = 8

# Exploration around a given tree: wide enough to learn from, narrow enough to keep its skill.
_LOG_STD_AROUND_A_TREE = -1.5


class GaussianTreeActor(SACActor):
    """Each leaf maps the features to the mean and the log deviation of a squashed Gaussian."""

    def __init__(self, options: TreeOptions, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.n_actions = math.prod(self.action_space.shape)
        del self.mu, self.log_std
        self.tree = options.regressor(self.features_dim, 2 * self.n_actions)
        # How the leaves are mixed. `TopKSAC` changes it during its updates.
        self.shares: Callable[[RegressionNet, Tensor], Tensor] = RegressionNet.hard_shares

    def get_action_dist_params(self, obs: PyTorchObs) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
        x = self.extract_features(obs, self.features_extractor)
        mean, log_std = self.tree.mix(x, self.shares(self.tree, x)).chunk(2, dim=1)
        return mean, log_std.clamp(LOG_STD_MIN, LOG_STD_MAX), {}

    def forward(self, obs: PyTorchObs, deterministic: bool = False) -> Tensor:
        mean, log_std, _ = self.get_action_dist_params(obs)
        return (mean if deterministic else mean + log_std.exp() * torch.randn_like(mean)).tanh()

    def action_log_prob(self, obs: PyTorchObs) -> tuple[Tensor, Tensor]:
        """SB3's formula, in a third of the operations that its distribution objects take."""
        mean, log_std, _ = self.get_action_dist_params(obs)
        noise = torch.randn_like(mean)
        actions = torch.addcmul(mean, log_std.exp(), noise).tanh()
        squashing = torch.log((1 + 1e-6) - actions * actions)
        return actions, (-0.5 * noise * noise - _LOG_SQRT_2PI - log_std - squashing).sum(dim=1)


class DeterministicTreeActor(TD3Actor):
    def __init__(self, options: TreeOptions, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        tree = options.regressor(self.features_dim, math.prod(self.action_space.shape or ()))
        self.mu = nn.Sequential(tree, nn.Tanh())


class StackedCritic(ContinuousCritic):
    """The twin MLP critics as one batch: at this size, a call costs more than its arithmetic."""

    def __init__(self, *, activation_fn: type[nn.Module] = nn.ReLU, **kwargs: Any) -> None:
        super().__init__(activation_fn=activation_fn, **kwargs)
        # Each linear layer, as every critic has it.
        layers = [same for same in zip(*self.q_networks, strict=True) if type(same[0]) is nn.Linear]
        self.weights = nn.ParameterList(torch.stack([m.weight.T for m in same]) for same in layers)
        self.biases = nn.ParameterList(torch.stack([m.bias[None] for m in same]) for same in layers)
        self.activation = activation_fn()
        for index in range(self.n_critics):
            delattr(self, f"qf{index}")
        self.q_networks = []

    def forward(self, obs: Tensor, actions: Tensor) -> tuple[Tensor, ...]:
        return self._values(obs, actions, self.n_critics).unbind()

    def q1_forward(self, obs: Tensor, actions: Tensor) -> Tensor:
        return self._values(obs, actions, 1)[0]

    def _values(self, obs: Tensor, actions: Tensor, count: int) -> Tensor:
        inputs = torch.cat([self.extract_features(obs, self.features_extractor), actions], dim=1)
        hidden = inputs.expand(count, -1, -1)
        layers: Iterable[tuple[Tensor, Tensor]]
        layers = zip(self.weights.parameters(), self.biases.parameters(), strict=True)
        for depth, (weight, bias) in enumerate(layers):
            if actions.requires_grad:  # The actor's loss needs no gradient for the critic.
                weight, bias = weight.detach(), bias.detach()
            if count < self.n_critics:
                weight, bias = weight[:count], bias[:count]
            hidden = torch.baddbmm(bias, self.activation(hidden) if depth else hidden, weight)
        return hidden


class _TreeActorMlpCritic(TreeBasePolicy):
    actor: Any
    actor_class: type[GaussianTreeActor | DeterministicTreeActor]
    actor_kwargs: dict[str, Any]
    critic: ContinuousCritic
    critic_kwargs: dict[str, Any]

    def _build(self, lr_schedule: Schedule) -> None:
        super()._build(lr_schedule)  # type: ignore[misc]
        self.actor.optimizer = self._make_optimizer(lr_schedule, actor=self.actor.parameters())
        self.critic.optimizer = self._make_optimizer(lr_schedule, critic=self.critic.parameters())

    def make_actor(self, features_extractor: BaseFeaturesExtractor | None = None) -> Any:
        kwargs = self._update_features_extractor(self.actor_kwargs, features_extractor)
        return self.actor_class(self.options, **kwargs | {"net_arch": []}).to(self.device)

    def make_critic(self, features_extractor: BaseFeaturesExtractor | None = None) -> StackedCritic:
        kwargs = self._update_features_extractor(self.critic_kwargs, features_extractor)
        return StackedCritic(**kwargs).to(self.device)


class DTSemNetSACPolicy(_TreeActorMlpCritic, SACPolicy):
    actor_class = GaussianTreeActor

    def to_graphs(self) -> list[Graph]:
        (graph,), means = super().to_graphs(), slice(self.actor.n_actions)
        weights, biases = graph.leaf_weights[:, means], graph.leaf_biases[:, means]
        return [graph.with_leaf_coefficients(weights, biases)]

    def start_from(self, graphs: Sequence[Graph]) -> None:
        (tree,) = graphs
        weights, biases = tree.leaf_weights, tree.leaf_biases
        leaves = LinearLeaves(
            np.hstack([weights, np.zeros_like(weights)]),
            np.hstack([biases, np.full_like(biases, _LOG_STD_AROUND_A_TREE)]),
        )
        super().start_from([tree.replace(leaves=leaves)])


class DTSemNetTD3Policy(_TreeActorMlpCritic, TD3Policy):
    actor_class = DeterministicTreeActor

    def start_from(self, graphs: Sequence[Graph]) -> None:
        super().start_from(graphs)
        self.actor_target.load_state_dict(self.actor.state_dict())


class DTSemNetDQNPolicy(TreeBasePolicy, DQNPolicy):
    """An action-value tree: each leaf holds a linear value for every action."""

    def make_q_net(self) -> QNetwork:
        network = super().make_q_net()
        n_actions = int(network.action_space.n)
        if n_actions > MAX_DQN_ACTIONS:
            raise UnsupportedError(
                f"DQN takes at most {MAX_DQN_ACTIONS} actions: comparing {n_actions} would need "
                f"{n_actions * (n_actions - 1) // 2} splits in every leaf. Use PPO."
            )
        network.q_net = nn.Sequential(self.options.regressor(network.features_dim, n_actions))
        return network.to(self.device)

    def _build(self, lr_schedule: Schedule) -> None:
        super()._build(lr_schedule)
        self.optimizer = self._make_optimizer(lr_schedule, actor=self.q_net.parameters())

    def to_graphs(self) -> list[Graph]:
        return list(map(argmax_graph, super().to_graphs()))
