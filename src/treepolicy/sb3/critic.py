"""SB3's twin MLP critics as one batch: at this size, a call costs more than its arithmetic."""

from collections.abc import Iterable
from typing import Any

import torch
from stable_baselines3.common.policies import ContinuousCritic
from torch import Tensor, nn


class StackedCritic(ContinuousCritic):
    def __init__(self, *, activation_fn: type[nn.Module] = nn.ReLU, **kwargs: Any) -> None:
        super().__init__(activation_fn=activation_fn, **kwargs)
        networks = [
            [m for m in net.modules() if isinstance(m, nn.Linear)] for net in self.q_networks
        ]
        layers = list(zip(*networks, strict=True))
        self.weights = nn.ParameterList(
            torch.stack([m.weight.T for m in same]).detach() for same in layers
        )
        self.biases = nn.ParameterList(
            torch.stack([m.bias[None] for m in same]).detach() for same in layers
        )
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
