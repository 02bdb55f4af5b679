"""`train --init`: from a given tree to a network that acts as it does."""

import dataclasses
import functools
import math
from typing import Any

import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from torch import nn

from treepolicy.errors import UnsupportedError
from treepolicy.learners.dtsemnet.network import as_tree
from treepolicy.policy import Floats, Graph, Schema, TreePolicy
from treepolicy.policy.editing import steepened, to_standard_units
from treepolicy.sb3.actions import NetworkActions
from treepolicy.sb3.base import TreeBasePolicy

MAX_UNFOLDED_SPLITS = 1_023

# The slope of a split over one deviation of the features. Scaling a split changes no decision,
# but a flat one would make the stochastic policy forget the tree.
_STEEPNESS = 8.0
_EXPLORED_SHARE_OF_RANGE = 0.1


def algorithms_for(policy: TreePolicy) -> tuple[str, ...]:
    """Those that apply the tree's own output rule."""
    rules = {head.rule for head in policy.schema.actions.heads}
    if others := rules - {None, "identity", "clip", "tanh"}:
        raise UnsupportedError(f"No algorithm applies the output rule '{others.pop()}' of --init.")
    if "tanh" in rules and len(rules) > 1:
        raise UnsupportedError(
            "The tree given to --init has the output rule 'tanh' beside other heads. PPO would "
            "clip those numbers, and SAC takes numbers alone. Use simplify --polish-only."
        )
    return ("sac", "topk-sac", "td3", "ddpg") if "tanh" in rules else ("ppo", "a2c")


def check_algorithm(policy: TreePolicy, algo: str) -> None:
    if algo not in (fitting := algorithms_for(policy)):
        rule = policy.schema.actions.rule
        leaves = f"the output rule '{rule}'" if rule else "one action a leaf"
        raise UnsupportedError(
            f"The tree given to --init has {leaves}, which {algo.upper()} would change. "
            f"Use --algo {' or '.join(fitting)}."
        )


def adapted(policy: TreePolicy, needed: Schema) -> TreePolicy:
    """With the task's masks and further signals. A head with no output rule takes the task's
    bounds, as the algorithm would impose.
    """
    own = policy.schema
    pairs = zip(own.actions.heads, needed.actions.heads, strict=True)
    heads = [
        its.renamed(head.names, head.units or ()) if head.rule == "identity" else head
        for head, its in pairs
    ]
    further = tuple(signal for signal in needed.signals if signal.name not in own.column_names)
    return policy.with_schema(
        dataclasses.replace(
            own,
            actions=own.actions.with_heads(heads),
            signals=own.signals + further,
            masked=needed.masked,
        )
    )


def tree_options(policy: TreePolicy) -> dict[str, Any]:
    shapes = [
        {
            "topology": tree.children.tolist(),
            "leaf_classes": [listed[0] for listed in tree.leaves.preferences if listed] or None,
        }
        for tree in _trees(policy)
    ]
    return {"hidden": (), **(shapes[0] if len(shapes) == 1 else {"per_head": shapes})}


def _trees(policy: TreePolicy) -> list[Graph]:
    actions = policy.schema.actions
    graphs = NetworkActions(actions).for_network(
        policy.graph, has_unit_range=actions.rule != "tanh"
    )
    return [as_tree(graph, max(MAX_UNFOLDED_SPLITS, graph.n_splits)) for graph in graphs]


def start_from(model: BaseAlgorithm, policy: TreePolicy, mean: Floats, scale: Floats) -> None:
    assert isinstance(model.policy, TreeBasePolicy)
    trees = (to_standard_units(tree, mean, scale) for tree in _trees(policy))
    model.policy.start_from([steepened(tree, _STEEPNESS) for tree in trees])
    if (log_std := getattr(model.policy, "log_std", None)) is not None:
        log_std.data.fill_(math.log(2 * _EXPLORED_SHARE_OF_RANGE))  # The range is from -1 to 1.


def keep_terms(model: BaseAlgorithm) -> None:
    """A weight that is 0 in the given tree gets no gradient, and so stays 0."""
    assert isinstance(model.policy, TreeBasePolicy)
    model.policy.has_gradient_hooks = True
    for layer in nn.ModuleList(model.policy.trees).modules():
        if isinstance(layer, nn.Linear):
            layer.weight.register_hook(functools.partial(torch.mul, layer.weight.detach() != 0))
