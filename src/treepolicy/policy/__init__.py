"""`TreePolicy`: its structure, schema, file format, routing and rule syntax."""

from treepolicy.policy.arrays import Flags, Floats, Ints
from treepolicy.policy.controller import Controller, TreeController
from treepolicy.policy.encoders import BatchEncoder, EpisodeEncoder, encode_episode
from treepolicy.policy.features import Feature
from treepolicy.policy.graph import NO, YES, Graph, constant_graph
from treepolicy.policy.heads import (
    ActionPart,
    Actions,
    ContinuousActions,
    DiscreteActions,
    Head,
    MultiActions,
    Output,
    OutputRule,
)
from treepolicy.policy.leaves import Answer, ClassLeaves, Leaves, LinearLeaves, leaves_for
from treepolicy.policy.observation import MASK_KEY, Part
from treepolicy.policy.product import ProductGraph
from treepolicy.policy.provenance import Provenance, Result
from treepolicy.policy.schema import Column, Schema
from treepolicy.policy.signals import Signal
from treepolicy.policy.tree_policy import TreePolicy

__all__ = [
    "MASK_KEY",
    "NO",
    "YES",
    "ActionPart",
    "Actions",
    "Answer",
    "BatchEncoder",
    "ClassLeaves",
    "Column",
    "ContinuousActions",
    "Controller",
    "DiscreteActions",
    "EpisodeEncoder",
    "Feature",
    "Flags",
    "Floats",
    "Graph",
    "Head",
    "Ints",
    "Leaves",
    "LinearLeaves",
    "MultiActions",
    "Output",
    "OutputRule",
    "Part",
    "ProductGraph",
    "Provenance",
    "Result",
    "Schema",
    "Signal",
    "TreeController",
    "TreePolicy",
    "constant_graph",
    "encode_episode",
    "leaves_for",
]
