"""The rows of one fit, with the tools that every stage of it uses."""

import numpy as np

from treepolicy.graph import Graph
from treepolicy.graph.editing import drop_unvisited, merge_duplicates
from treepolicy.learners.samples import Samples
from treepolicy.learners.tnt.draft import Draft
from treepolicy.learners.tnt.micro_trees import Grower
from treepolicy.learners.tnt.problems import Classes, LeafProblem, Values
from treepolicy.learners.tnt.settings import TnTSettings

# Micro trees are grown by recursion, which Python limits.
MAX_DEPTH = 200


class Workshop:
    """No path may come to pass more than `max_depth` splits."""

    def __init__(self, samples: Samples, settings: TnTSettings, max_depth: int) -> None:
        self.x = samples.x
        self.rows = np.arange(len(samples.x))
        self.max_depth = max_depth
        self.grower = Grower(samples.x, oblique=settings.oblique)
        self.problem: LeafProblem = (
            Values(samples, settings) if samples.is_regression else Classes(samples)
        )

    def single_leaf(self) -> Graph:
        answer, _ = self.problem.fit(self.rows)
        return Graph(self.x[:0], [], [], self.problem.leaves_of(np.array([answer])))

    def draft(self, graph: Graph) -> Draft:
        return Draft(graph, self.x, self.problem)

    def loss(self, graph: Graph) -> float:
        return float(self.draft(graph).losses(0, self.rows).sum())

    def tidy(self, graph: Graph) -> Graph:
        """Remove dead nodes, and merge equal leaves and subgraphs. No row's answer changes."""
        return merge_duplicates(drop_unvisited(graph, self.x))
