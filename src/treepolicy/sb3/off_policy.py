"""The tree policies of SAC, TD3, DDPG and DQN."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from stable_baselines3.common.policies import ContinuousCritic
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.type_aliases import Schedule
from stable_baselines3.dqn.policies import DQNPolicy, QNetwork
from stable_baselines3.sac.policies import SACPolicy
from stable_baselines3.td3.policies import TD3Policy
from torch import nn

from treepolicy.errors import UnsupportedError
from treepolicy.learners.dtsemnet.network import RegressionNet
from treepolicy.policy import Graph, LinearLeaves
from treepolicy.policy.editing import argmax_graph
from treepolicy.sb3.actors import DeterministicTreeActor, GaussianTreeActor
from treepolicy.sb3.base import TreeBasePolicy
from treepolicy.sb3.critic import StackedCritic

MAX_DQN_ACTIONS = 8

# Exploration around a given tree: wide enough to learn from, narrow enough to keep its skill.
_LOG_STD_AROUND_A_TREE = -1.5


class _TreeActorMlpCritic(TreeBasePolicy):
    actor: Any
    critic: ContinuousCritic
    critic_kwargs: dict[str, Any]

    @property
    def trees(self) -> list[RegressionNet]:
        return [self.actor.tree]

    @property
    def _actor_group(self) -> dict[str, Any]:
        group: dict[str, Any] = self.actor.optimizer.param_groups[0]
        return group

    def _build(self, lr_schedule: Schedule) -> None:
        super()._build(lr_schedule)  # type: ignore[misc]
        self.actor.optimizer = self._make_optimizer(lr_schedule, actor=self.actor.parameters())
        self.critic.optimizer = self._make_optimizer(lr_schedule, critic=self.critic.parameters())

    def make_critic(self, features_extractor: BaseFeaturesExtractor | None = None) -> StackedCritic:
        kwargs = self._update_features_extractor(self.critic_kwargs, features_extractor)
        return StackedCritic(**kwargs).to(self.device)


class DTSemNetSACPolicy(_TreeActorMlpCritic, SACPolicy):
    def make_actor(
        self, features_extractor: BaseFeaturesExtractor | None = None
    ) -> GaussianTreeActor:
        kwargs = self._update_features_extractor(self.actor_kwargs, features_extractor)
        return GaussianTreeActor(self.options, **kwargs).to(self.device)

    def to_graphs(self) -> list[Graph]:
        graph, means = self.tree.to_graph(), slice(self.actor.n_actions)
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
    def make_actor(
        self, features_extractor: BaseFeaturesExtractor | None = None
    ) -> DeterministicTreeActor:
        kwargs = self._update_features_extractor(self.actor_kwargs, features_extractor)
        return DeterministicTreeActor(self.options, **kwargs).to(self.device)

    def start_from(self, graphs: Sequence[Graph]) -> None:
        super().start_from(graphs)
        self.actor_target.load_state_dict(self.actor.state_dict())


class DTSemNetDQNPolicy(TreeBasePolicy, DQNPolicy):
    """An action-value tree: each leaf holds a linear value for every action."""

    @property
    def trees(self) -> list[RegressionNet]:
        tree = self.q_net.q_net[0]
        assert isinstance(tree, RegressionNet)
        return [tree]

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
        return [argmax_graph(self.tree.to_graph())]
