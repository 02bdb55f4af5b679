"""The tree actor of PPO and A2C."""

import torch
from gymnasium import spaces
from stable_baselines3.common.distributions import (
    CategoricalDistribution,
    DiagGaussianDistribution,
    Distribution,
)
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import MlpExtractor
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule
from torch import Tensor

from treepolicy.graph import OutputRule
from treepolicy.learners.dtsemnet.network import ClassificationNet, DTSemNet
from treepolicy.sb3.base import TreeBasePolicy


class DTSemNetPolicy(TreeBasePolicy, ActorCriticPolicy):
    """A classification tree for Discrete actions, a regression tree for a Box; an MLP critic."""

    output_rule: OutputRule = "clip"

    @property
    def tree(self) -> DTSemNet:
        assert isinstance(self.action_net, DTSemNet)
        return self.action_net

    def _build_mlp_extractor(self) -> None:
        critic = self.net_arch.get("vf", []) if isinstance(self.net_arch, dict) else self.net_arch
        layers = {"pi": [], "vf": critic}
        self.mlp_extractor = MlpExtractor(
            self.features_dim, layers, self.activation_fn, self.device
        )

    def _build(self, lr_schedule: Schedule) -> None:
        # The tree goes in afterwards, out of reach of the orthogonal initialisation.
        super()._build(lr_schedule)
        if isinstance(self.action_space, spaces.Discrete):
            self.action_net = self.options.classifier(self.features_dim, int(self.action_space.n))
            actor = list(self.action_net.parameters())
        else:
            self.action_net = self.options.regressor(self.features_dim, len(self.log_std))
            actor = [*self.action_net.parameters(), self.log_std]
        critic = [*self.mlp_extractor.parameters(), *self.value_net.parameters()]
        self.optimizer = self._make_optimizer(lr_schedule, actor=actor, critic=critic)

    def _get_action_dist_from_latent(self, latent_pi: Tensor) -> Distribution:
        # torch's checks of these arguments would take longer than the tree does.
        output = self.action_net(latent_pi)
        if isinstance(self.action_dist, CategoricalDistribution):
            self.action_dist.distribution = torch.distributions.Categorical(
                logits=output, validate_args=False
            )
        else:
            assert isinstance(self.action_dist, DiagGaussianDistribution)
            self.action_dist.distribution = torch.distributions.Normal(
                output, self.log_std.exp(), validate_args=False
            )
        return self.action_dist

    def forward(self, obs: Tensor, deterministic: bool = False) -> tuple[Tensor, Tensor, Tensor]:
        if not deterministic:
            return super().forward(obs)
        actions = self._predict(obs, deterministic=True)
        values, log_prob, _ = self.evaluate_actions(obs, actions)
        return actions.reshape(-1, *(self.action_space.shape or ())), values, log_prob

    def _predict(self, observation: PyTorchObs, deterministic: bool = False) -> Tensor:
        if deterministic and isinstance(self.tree, ClassificationNet):
            # An argmax of the probabilities would break ties differently from the tree.
            features = super(ActorCriticPolicy, self).extract_features(
                observation, self.pi_features_extractor
            )
            return self.tree.predict(features)
        return super()._predict(observation, deterministic)
