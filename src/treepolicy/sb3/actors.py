"""The tree in place of the MLP inside the actors of SAC and TD3."""

import math
from collections.abc import Callable
from typing import Any

import torch
from stable_baselines3.common.type_aliases import PyTorchObs
from stable_baselines3.sac.policies import LOG_STD_MAX, LOG_STD_MIN
from stable_baselines3.sac.policies import Actor as SACActor
from stable_baselines3.td3.policies import Actor as TD3Actor
from torch import Tensor, nn

from treepolicy.learners.dtsemnet.network import RegressionNet
from treepolicy.sb3.base import TreeOptions

_LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


class GaussianTreeActor(SACActor):
    """Each leaf maps the features to the mean and the log deviation of a squashed Gaussian."""

    def __init__(self, options: TreeOptions, **kwargs: Any) -> None:
        kwargs["net_arch"] = []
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
        kwargs["net_arch"] = []
        super().__init__(**kwargs)
        tree = options.regressor(self.features_dim, math.prod(self.action_space.shape or ()))
        self.mu = nn.Sequential(tree, nn.Tanh())

    @property
    def tree(self) -> RegressionNet:
        tree = self.mu[0]
        assert isinstance(tree, RegressionNet)
        return tree
