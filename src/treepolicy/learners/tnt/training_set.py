"""The rows of one fit, with their criterion and the builder of micro trees."""

import numpy as np

from treepolicy.learners.samples import Samples
from treepolicy.learners.tnt.criteria import ClassCriterion, LeafCriterion, RegressionCriterion
from treepolicy.learners.tnt.micro_trees import TreeBuilder
from treepolicy.learners.tnt.settings import TnTSettings
from treepolicy.learners.tnt.tree_in_tree import TreeInTree
from treepolicy.policy import Graph
from treepolicy.policy.editing import drop_unvisited, merge_duplicates

# Micro trees are grown by recursion, which Python limits.
MAX_DEPTH = 200


class TrainingSet:
    """No path may come to pass more than `max_depth` splits."""

    def __init__(self, samples: Samples, settings: TnTSettings, max_depth: int) -> None:
        self.x = samples.x
        self.rows = np.arange(len(samples.x))
        self.max_depth = max_depth
        self.builder = TreeBuilder(samples.x, oblique=settings.oblique)
        self.criterion: LeafCriterion = (
            RegressionCriterion(samples, settings)
            if samples.is_regression
            else ClassCriterion(samples)
        )

    def single_leaf(self) -> Graph:
        prediction, _ = self.criterion.fit(self.rows)
        return Graph(self.x[:0], [], [], self.criterion.leaves_of(np.array([prediction])))

    def tree_in_tree(self, graph: Graph) -> TreeInTree:
        return TreeInTree(graph, self.x, self.criterion)

    def loss(self, graph: Graph) -> float:
        return float(self.tree_in_tree(graph).losses(0, self.rows).sum())

    def cleaned(self, graph: Graph) -> Graph:
        """Remove dead nodes, and merge equal leaves and subgraphs. No row's prediction changes."""
        return merge_duplicates(drop_unvisited(graph, self.x))
