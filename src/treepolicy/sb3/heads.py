"""An action of several heads in PPO and A2C: a tree for each head, and their joint distribution."""

from collections.abc import Sequence
from typing import Any, Literal, Self

import torch
from gymnasium import spaces
from stable_baselines3.common.distributions import DiagGaussianDistribution
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.type_aliases import Schedule
from torch import Tensor, nn
from torch.distributions import Categorical, Normal

from treepolicy.environments.spaces import Space
from treepolicy.learners.dtsemnet.network import ClassificationNet

# A choice among so many classes, or so many numbers.
HeadShape = tuple[Literal["choice", "numbers"], int]


def head_shapes(space: Space) -> list[HeadShape]:
    if isinstance(space, spaces.Discrete):
        return [("choice", int(space.n))]
    if isinstance(space, spaces.MultiDiscrete):
        return [("choice", size) for size in space.nvec.ravel().tolist()]
    size = spaces.flatdim(space)
    return [("choice", 2)] * size if isinstance(space, spaces.MultiBinary) else [("numbers", size)]


class HeadTrees(nn.ModuleList):
    """Gives each head's logits or means, side by side."""

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([tree(x) for tree in self], dim=1)

    def predict(self, x: Tensor) -> Tensor:
        """A class for each choice, by hard routing, and the numbers."""
        columns = [
            tree.predict(x)[:, None] if isinstance(tree, ClassificationNet) else tree(x)
            for tree in self
        ]
        return torch.cat(columns, dim=1)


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
