"""`TreePolicy`: its structure, schema, file format, routing and rule syntax."""

from treepolicy.graph.arrays import Floats, Ints
from treepolicy.graph.builder import GraphBuilder
from treepolicy.graph.controller import Controller, TreeController
from treepolicy.graph.encoders import BatchEncoder, EpisodeEncoder, encode_episode
from treepolicy.graph.features import Feature
from treepolicy.graph.heads import (
    ActionPart,
    Actions,
    ContinuousActions,
    DiscreteActions,
    Head,
    MultiActions,
    OutputRule,
)
from treepolicy.graph.leaves import ClassLeaves, Leaves, LinearLeaves
from treepolicy.graph.observation import Part
from treepolicy.graph.policy import TreePolicy
from treepolicy.graph.product import ProductGraph
from treepolicy.graph.provenance import Provenance, Result
from treepolicy.graph.schema import Column, Schema
from treepolicy.graph.signals import Signal
from treepolicy.graph.structure import NO, YES, Graph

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
