"""`train --init`: from a given tree to a network that acts as it does."""

import dataclasses
import functools
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.base_class import BaseAlgorithm

from treepolicy.errors import UnsupportedError
from treepolicy.graph import ClassLeaves, Floats, Schema, TreePolicy
from treepolicy.graph.editing import to_standard_units
from treepolicy.learners.dtsemnet.network import as_tree
from treepolicy.sb3.base import TreeBasePolicy

MAX_UNFOLDED_SPLITS = 1_023

# The slope of a split over one deviation of the features. Scaling a split changes no decision,
# but a flat one would make the stochastic policy forget the tree.
_STEEPNESS = 8.0
_EXPLORED_SHARE_OF_RANGE = 0.1


def algorithms_for(policy: TreePolicy) -> tuple[str, ...]:
    """Those that apply the tree's own output rule."""
    squashes = policy.schema.actions.rule == "tanh"
    return ("sac", "topk-sac", "td3", "ddpg") if squashes else ("ppo", "a2c")


def check_algorithm(policy: TreePolicy, algo: str) -> None:
    if algo not in (fitting := algorithms_for(policy)):
        rule = policy.schema.actions.rule
        leaves = f"the output rule '{rule}'" if rule else "one action a leaf"
        raise UnsupportedError(
            f"The tree given to --init has {leaves}, which {algo.upper()} would change. "
            f"Use --algo {' or '.join(fitting)}."
        )


def within_bounds(policy: TreePolicy, needed: Schema) -> TreePolicy:
    """A tree with no output rule takes the environment's bounds, as the algorithm would impose."""
    if policy.schema.actions.rule == "identity":
        return dataclasses.replace(
            policy, schema=dataclasses.replace(policy.schema, actions=needed.actions)
        )
    return policy


def tree_options(policy: TreePolicy) -> dict[str, Any]:
    tree = as_tree(policy.graph, max(MAX_UNFOLDED_SPLITS, policy.n_splits))
    classes = tree.leaves.classes.tolist() if isinstance(tree.leaves, ClassLeaves) else None
    return {"topology": tree.children.tolist(), "leaf_classes": classes, "hidden": ()}


def start_from(model: BaseAlgorithm, policy: TreePolicy, mean: Floats, scale: Floats) -> None:
    assert isinstance(model.policy, TreeBasePolicy)
    tree = to_standard_units(as_tree(policy.graph), mean, scale)
    model.policy.start_from(
        tree.replace(weights=_STEEPNESS * tree.weights, thresholds=_STEEPNESS * tree.thresholds)
    )
    actions = policy.schema.actions
    if actions.rule == "clip":
        low, high = actions.bounds
        log_std = np.log(_EXPLORED_SHARE_OF_RANGE * (high - low))
        model.policy.get_parameter("log_std").data.copy_(torch.as_tensor(log_std))


def keep_terms(model: BaseAlgorithm) -> None:
    """A weight that is 0 in the given tree gets no gradient, and so stays 0."""
    assert isinstance(model.policy, TreeBasePolicy)
    model.policy.has_gradient_hooks = True
    for parameter in model.policy.tree.parameters():
        if parameter.ndim > 1:
            parameter.register_hook(functools.partial(torch.mul, parameter.detach() != 0))
