"""The tree actor of sb3-contrib's MaskablePPO."""

from functools import cached_property
from typing import Any

import torch
from gymnasium import spaces
from sb3_contrib.common.maskable.distributions import MaskableCategoricalDistribution, MaybeMasks
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from torch import Tensor
from torch.distributions import Categorical

from treepolicy.errors import InputError, UnsupportedError
from treepolicy.learners.dtsemnet.network import PreferenceNet
from treepolicy.sb3.on_policy import TreeActorCritic


class DTSemNetMaskablePolicy(TreeActorCritic, MaskableActorCriticPolicy):
    """Deterministically, it takes the allowed action that the leaf reached prefers."""

    takes_masks = True

    def _make_trees(self) -> Any:
        if not isinstance(self.action_space, spaces.Discrete):
            raise UnsupportedError(
                f"A leaf ranks the actions of one Discrete choice, and these are "
                f"{self.action_space}. Number their combinations in a wrapper, or use PPO."
            )
        return super()._make_trees()

    def _get_action_dist_from_latent(self, latent_pi: Tensor) -> "_MaskedInLeaves":
        return _MaskedInLeaves(self.action_net, latent_pi)


class _MaskedInLeaves(MaskableCategoricalDistribution):
    """The mask applies within each leaf, before the leaves are mixed, as it does in the rules."""

    def __init__(self, tree: PreferenceNet, x: Tensor) -> None:
        self.action_dim, self._tree, self._x = tree.preferences.shape[1], tree, x
        self.apply_masking(None)

    def apply_masking(self, masks: MaybeMasks) -> None:
        given = [True] * self.action_dim if masks is None else masks
        allowed = torch.as_tensor(given, dtype=torch.bool, device=self._x.device)
        self._allowed = allowed.reshape(-1, self.action_dim)
        if not self._allowed.any(dim=1).all():
            raise InputError("The action mask is empty: it allows no action.")
        vars(self).pop("distribution", None)

    @cached_property
    def distribution(self) -> Categorical:  # type: ignore[override]
        logits = self._tree.log_probabilities(self._x, self._allowed)
        return Categorical(logits=logits, validate_args=False)

    def mode(self) -> Tensor:
        return torch.where(self._allowed, self._tree(self._x), -torch.inf).argmax(dim=1)
