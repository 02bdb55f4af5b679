"""`TreePolicy`: its structure, schema, file format, routing and rule syntax."""

from treepolicy.policy.arrays import Floats, Ints
from treepolicy.policy.builder import GraphBuilder
from treepolicy.policy.controller import Controller, TreeController
from treepolicy.policy.encoders import BatchEncoder, EpisodeEncoder, encode_episode
from treepolicy.policy.features import Feature
from treepolicy.policy.graph import NO, YES, Graph
from treepolicy.policy.heads import (
    ActionPart,
    Actions,
    ContinuousActions,
    DiscreteActions,
    Head,
    MultiActions,
    OutputRule,
)
from treepolicy.policy.leaves import ClassLeaves, Leaves, LinearLeaves
from treepolicy.policy.observation import Part
from treepolicy.policy.product import ProductGraph
from treepolicy.policy.provenance import Provenance, Result
from treepolicy.policy.schema import Column, Schema
from treepolicy.policy.signals import Signal
from treepolicy.policy.tree_policy import TreePolicy

__all__ = [
    "NO",
    "YES",
    "ActionPart",
    "Actions",
    "BatchEncoder",
    "ClassLeaves",
    "Column",
    "ContinuousActions",
    "Controller",
    "DiscreteActions",
    "EpisodeEncoder",
    "Feature",
    "Floats",
    "Graph",
    "GraphBuilder",
    "Head",
    "Ints",
    "Leaves",
    "LinearLeaves",
    "MultiActions",
    "OutputRule",
    "Part",
    "ProductGraph",
    "Provenance",
    "Result",
    "Schema",
    "Signal",
    "TreeController",
    "TreePolicy",
    "encode_episode",
]
