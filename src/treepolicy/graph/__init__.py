"""`TreePolicy`: its structure, schema, file format, routing and rule syntax."""

from treepolicy.graph.arrays import Floats, Ints
from treepolicy.graph.builder import GraphBuilder
from treepolicy.graph.controller import Controller, TreeController
from treepolicy.graph.features import Feature
from treepolicy.graph.heads import Actions, ContinuousActions, DiscreteActions, OutputRule
from treepolicy.graph.leaves import ClassLeaves, Leaves, LinearLeaves
from treepolicy.graph.policy import TreePolicy
from treepolicy.graph.provenance import Provenance, Result
from treepolicy.graph.schema import Column, Part, Schema
from treepolicy.graph.structure import NO, YES, Graph

__all__ = [
    "NO",
    "YES",
    "Actions",
    "ClassLeaves",
    "Column",
    "ContinuousActions",
    "Controller",
    "DiscreteActions",
    "Feature",
    "Floats",
    "Graph",
    "GraphBuilder",
    "Ints",
    "Leaves",
    "LinearLeaves",
    "OutputRule",
    "Part",
    "Provenance",
    "Result",
    "Schema",
    "TreeController",
    "TreePolicy",
]
