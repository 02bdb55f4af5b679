"""The tree actor of PPO, A2C and TRPO: a tree for each head, and their joint distribution."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, Self

import torch
from gymnasium import spaces
from stable_baselines3.common.distributions import DiagGaussianDistribution, Distribution
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.common.torch_layers import MlpExtractor
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule
from torch import Tensor, nn
from torch.distributions import Categorical, Normal

from treepolicy.environments.spaces import actions_of
from treepolicy.errors import InputError
from treepolicy.learners.dtsemnet.network import ClassificationNet, PreferenceNet, RegressionNet
from treepolicy.policy import OutputRule
from treepolicy.sb3.actions import HeadShape, NetworkActions
from treepolicy.sb3.base import TreeBasePolicy


class TreeActorCritic(TreeBasePolicy):
    """Puts a tree in the place of a stock actor-critic policy's actor. The critic stays an MLP."""

    output_rule: OutputRule = "clip"
    action_net: Any
    activation_fn: type[nn.Module]
    features_dim: int
    net_arch: Any

    def _make_trees(self) -> Iterator[nn.Module]:
        """A classification tree for each choice, and a regression tree for a Box."""
        shapes = self.options.heads or NetworkActions(actions_of(self.action_space)).shapes
        changes = self.options.per_head or [{}] * len(shapes)
        if len(changes) != len(shapes):
            raise InputError(f"per_head has {len(changes)} entries, for {len(shapes)} heads.")
        chooser = PreferenceNet if self.takes_masks else ClassificationNet
        for (kind, size), change in zip(shapes, changes, strict=True):
            options = dataclasses.replace(self.options, **change)
            if kind == "choice":
                yield chooser(options.router(self.features_dim, size), size, options.leaf_classes)
            else:
                yield options.regressor(self.features_dim, size)

    def _build_mlp_extractor(self) -> None:
        critic = self.net_arch.get("vf", []) if isinstance(self.net_arch, dict) else self.net_arch
        layers = {"pi": [], "vf": critic}
        self.mlp_extractor = MlpExtractor(
            self.features_dim, layers, self.activation_fn, self.device
        )

    def _build(self, lr_schedule: Schedule) -> None:
        # The tree goes in afterwards, out of reach of the orthogonal initialisation.
        super()._build(lr_schedule)  # type: ignore[misc]
        trees = list(self._make_trees())
        self.action_net = trees[0] if len(trees) == 1 else HeadTrees(trees)
        actor = [*self.action_net.parameters(), *self.parameters(recurse=False)]  # Any log_std.
        critic = [*self.mlp_extractor.parameters(), *self.get_submodule("value_net").parameters()]
        self.optimizer = self._make_optimizer(lr_schedule, actor=actor, critic=critic)


class DTSemNetPolicy(TreeActorCritic, ActorCriticPolicy):
    """Takes a Discrete, MultiDiscrete, MultiBinary or Box action."""

    def _build(self, lr_schedule: Schedule) -> None:
        if self.options.heads is not None:
            self.action_dist = MixedDistribution(self.options.heads)
        super()._build(lr_schedule)

    def _get_action_dist_from_latent(self, latent_pi: Tensor) -> Distribution:
        output, distribution = self.action_net(latent_pi), self.action_dist
        if isinstance(distribution, MixedDistribution):
            return distribution.proba_distribution(output, self.log_std)
        if isinstance(self.action_space, spaces.MultiBinary):
            return distribution.proba_distribution(output[:, 1::2] - output[:, ::2])
        # torch's checks of these arguments would take longer than the tree does.
        if isinstance(self.action_space, spaces.MultiDiscrete):
            each = output.split(self.action_space.nvec.tolist(), dim=1)
            distribution.distribution = [Categorical(logits=x, validate_args=False) for x in each]
        elif isinstance(self.action_space, spaces.Discrete):
            distribution.distribution = Categorical(logits=output, validate_args=False)
        else:
            distribution.distribution = Normal(output, self.log_std.exp(), validate_args=False)
        return distribution

    def forward(self, obs: Tensor, deterministic: bool = False) -> tuple[Tensor, Tensor, Tensor]:
        if not deterministic:
            return super().forward(obs)
        actions = self._predict(obs, deterministic=True)
        values, log_prob, _ = self.evaluate_actions(obs, actions)
        return actions.reshape(-1, *(self.action_space.shape or ())), values, log_prob

    def _predict(self, observation: PyTorchObs, deterministic: bool = False) -> Tensor:
        if not deterministic or isinstance(self.action_net, RegressionNet):
            return super()._predict(observation, deterministic)
        # An argmax of the probabilities would break ties differently from the tree.
        features = BasePolicy.extract_features(self, observation, self.pi_features_extractor)
        actions: Tensor = self.action_net.predict(features)
        if isinstance(self.action_space, spaces.MultiBinary):
            actions = actions.to(torch.float32)
        return actions.reshape(len(features), *(self.action_space.shape or ()))


class HeadTrees(nn.ModuleList):
    """Gives each head's logits or means, side by side."""

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([tree(x) for tree in self], dim=1)

    def predict(self, x: Tensor) -> Tensor:
        """A class for each choice, by hard routing, and the numbers."""
        return torch.column_stack([getattr(tree, "predict", tree)(x) for tree in self])


class MixedDistribution(DiagGaussianDistribution):
    """Independent categoricals and Gaussians. SB3 has no such action space, so an action is a row
    of a Box, in which a choice stands as its class. `action_dim` counts the numbers alone.
    """

    def __init__(self, heads: Sequence[HeadShape]) -> None:
        super().__init__(sum(size for kind, size in heads if kind == "numbers"))
        self._heads = heads
        self._parts: list[Any] = []

    def proba_distribution_net(
        self, latent_dim: int, log_std_init: float = 0.0
    ) -> tuple[nn.Module, nn.Parameter]:
        _, log_std = super().proba_distribution_net(latent_dim, log_std_init)
        return nn.Linear(latent_dim, sum(size for _, size in self._heads)), log_std

    def proba_distribution(self, mean_actions: Tensor, log_std: Tensor) -> Self:
        outputs = mean_actions.split([size for _, size in self._heads], dim=1)
        stds = iter(log_std.exp().split([size for kind, size in self._heads if kind == "numbers"]))
        self._parts = [
            Categorical(logits=output[:, None], validate_args=False)
            if kind == "choice"
            else Normal(output, next(stds), validate_args=False)
            for (kind, _), output in zip(self._heads, outputs, strict=True)
        ]
        return self

    def log_prob(self, actions: Tensor) -> Tensor:
        columns = actions.split([part.batch_shape[1] for part in self._parts], dim=1)
        pairs = zip(self._parts, columns, strict=True)
        return torch.cat([part.log_prob(column) for part, column in pairs], dim=1).sum(dim=1)

    def entropy(self) -> Tensor:
        return torch.cat([part.entropy() for part in self._parts], dim=1).sum(dim=1)

    def sample(self) -> Tensor:
        return torch.cat([part.sample() for part in self._parts], dim=1)

    def mode(self) -> Tensor:
        return torch.cat([part.mode for part in self._parts], dim=1)


class MixedMlpPolicy(ActorCriticPolicy):
    """SB3's `MlpPolicy` with a `MixedDistribution`."""

    def __init__(self, *args: Any, heads: Sequence[HeadShape], **kwargs: Any) -> None:
        self.heads = heads
        super().__init__(*args, **kwargs)

    def _build(self, lr_schedule: Schedule) -> None:
        self.action_dist = MixedDistribution(self.heads)
        super()._build(lr_schedule)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return super()._get_constructor_parameters() | {"heads": self.heads}
