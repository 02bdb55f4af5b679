"""What the tree policies of all algorithms share: their options, refusals and optimisers."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor
from stable_baselines3.common.type_aliases import Schedule
from torch import nn

from treepolicy.environments.spaces import Space, schema_of_spaces
from treepolicy.errors import InputError, UnsupportedError
from treepolicy.learners.dtsemnet.network import DTSemNet, RegressionNet, Router, balanced_topology
from treepolicy.learners.settings import MAX_TREE_DEPTH
from treepolicy.policy import Actions, Graph, OutputRule
from treepolicy.sb3.actions import HeadShape

# Leaves start close to the zero map, as the last layer of an MLP actor does.
_INITIAL_LEAF_SCALE = 0.1

Parameters = Iterable[nn.Parameter]


@dataclass(frozen=True)
class TreeOptions:
    """The `policy_kwargs` that a tree adds. `net_arch` and the other usual ones shape the critic.

    `topology` lists each split's (no, yes) children, for a tree that is not balanced. `hidden`
    over-parameterises the splits. The critic learns at `critic_lr_scale` times the learning rate.
    `per_head` holds, for each head's tree, the options in which it differs. `heads` says that a Box
    action stands for choices and numbers, as in `MixedDistribution`.
    """

    depth: int | None = None
    topology: Sequence[Sequence[int]] | None = None
    leaf_classes: Sequence[int] | None = None
    hidden: Sequence[int] = ()
    critic_lr_scale: float = 1.0
    per_head: Sequence[Mapping[str, Any]] | None = None
    heads: Sequence[HeadShape] | None = None

    def router(self, n_features: int, n_classes: int = 1) -> Router:
        if self.topology is not None:
            return Router(n_features, self.topology, self.hidden)
        # Room for two leaves a class, and no less than depth 3.
        usual = min(max(3, (n_classes - 1).bit_length() + 1), MAX_TREE_DEPTH)
        depth = usual if self.depth is None else self.depth
        if not 1 <= depth <= MAX_TREE_DEPTH:
            raise InputError(f"The depth must be from 1 to {MAX_TREE_DEPTH}, not {depth}.")
        return Router(n_features, balanced_topology(2**depth - 1), self.hidden)

    def regressor(self, n_features: int, n_outputs: int) -> RegressionNet:
        tree = RegressionNet(self.router(n_features), n_outputs)
        with torch.no_grad():
            for parameter in tree.maps.parameters():
                parameter.mul_(_INITIAL_LEAF_SCALE)
        return tree


class TreeBasePolicy(BasePolicy):
    """Goes before a stock policy class among the bases of a tree policy."""

    output_rule: OutputRule = "tanh"
    has_gradient_hooks = False  # Only autograd runs them.
    takes_masks = False

    def __init__(
        self, observation_space: Space, action_space: Space, lr_schedule: Schedule, **kwargs: Any
    ) -> None:
        names = [field.name for field in dataclasses.fields(TreeOptions)]
        self.options = TreeOptions(**{name: kwargs.pop(name) for name in names if name in kwargs})
        _check_supported(observation_space, action_space, kwargs)
        is_dict = isinstance(observation_space, spaces.Dict)
        kwargs["features_extractor_class"] = CombinedExtractor if is_dict else FlattenExtractor
        super().__init__(observation_space, action_space, lr_schedule, **kwargs)

    @property
    def trees(self) -> list[DTSemNet]:
        """One, or one for each head. The target of an actor or a Q-network is none of them."""
        learner = getattr(self, "actor", None) or getattr(self, "q_net", self)
        return [module for module in learner.modules() if isinstance(module, DTSemNet)]

    def to_graphs(self) -> list[Graph]:
        """The deterministic policy, on the network's inputs and before its output rule."""
        return [tree.to_graph() for tree in self.trees]

    def start_from(self, graphs: Sequence[Graph]) -> None:
        """Take the numbers of the trees whose topology and classes this policy was built with."""
        for tree, graph in zip(self.trees, graphs, strict=True):
            tree.set_graph(graph)

    def hold_actor(self, hold: bool) -> None:
        """While the actor is held, only the critic learns."""
        getattr(self, "actor", self).optimizer.param_groups[0]["lr_scale"] = 0.0 if hold else 1.0

    def _make_optimizer(
        self, lr_schedule: Schedule, actor: Parameters = (), critic: Parameters = ()
    ) -> torch.optim.Optimizer:
        groups = [
            {"params": list(actor), "lr_scale": 1.0},
            {"params": list(critic), "lr_scale": self.options.critic_lr_scale},
        ]
        kwargs = {"lr": lr_schedule(1), **self.optimizer_kwargs}
        if self.optimizer_class is torch.optim.Adam and "foreach" not in kwargs:
            kwargs.setdefault("fused", True)
        optimizer = self.optimizer_class([group for group in groups if group["params"]], **kwargs)
        # SB3 overwrites the rate of every group, so the scales apply around each step.
        optimizer.register_step_pre_hook(_scale_rates)
        optimizer.register_step_post_hook(_restore_rates)
        return optimizer

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return super()._get_constructor_parameters() | dataclasses.asdict(self.options)


def _scale_rates(optimizer: torch.optim.Optimizer, *_: object) -> None:
    for group in optimizer.param_groups:
        group["unscaled_lr"] = group["lr"]
        group["lr"] *= group["lr_scale"]


def _restore_rates(optimizer: torch.optim.Optimizer, *_: object) -> None:
    for group in optimizer.param_groups:
        group["lr"] = group.pop("unscaled_lr")


def _check_supported(observation_space: Space, action_space: Space, kwargs: dict[str, Any]) -> None:
    check_bounded(schema_of_spaces(observation_space, action_space).actions)
    if kwargs.get("use_sde"):
        raise UnsupportedError(
            "gSDE draws its noise from an MLP's last hidden layer, and a tree has none. "
            "Set use_sde to false."
        )
    if kwargs.get("features_extractor_class") not in (None, FlattenExtractor, CombinedExtractor):
        raise UnsupportedError(
            "A tree reads the observation itself: after a features extractor its rules would "
            "speak of features without a meaning."
        )
    if np.any(start := getattr(action_space, "start", 0)):
        raise UnsupportedError(
            f"The actions start at {start}, but Stable-Baselines3 counts from 0. "
            "Wrap the environment, or use treepolicy.train, which does."
        )


def check_bounded(actions: Actions) -> None:
    if not np.isfinite(actions.bounds).all():
        raise UnsupportedError(
            "The action space is unbounded, but this algorithm clips or squashes each action into "
            "its bounds. Give the Box finite bounds, or use treepolicy.train with algo='ppo'."
        )
