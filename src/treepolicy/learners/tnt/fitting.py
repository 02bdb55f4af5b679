"""From samples to a TnT graph."""

import numpy as np

from treepolicy.graph import ClassLeaves, Graph, LinearLeaves
from treepolicy.graph.editing import drop_unvisited, merge_duplicates, with_unit_leads
from treepolicy.learners.samples import Samples
from treepolicy.learners.tnt.micro_trees import Grower
from treepolicy.learners.tnt.problems import Classes, Values
from treepolicy.learners.tnt.settings import TnTSettings
from treepolicy.learners.tnt.sweeps import Round, Workshop
from treepolicy.learners.tnt.trimming import trim

DEFAULT_SPLIT_COST = 1e-3
MAX_DEPTH = 200
TUNING_SWEEPS = 5
OVERSHOOT = 1.3
FIRST = 0.5
MID_TUNE = 1
LOG = False


def fit_tnt(
    samples: Samples,
    *,
    max_splits: int | None = None,
    depth: int | None = None,
    seed: int = 0,
    start: Graph | None = None,
    settings: TnTSettings = TnTSettings(),  # noqa: B008
) -> Graph:
    """Grow a decision graph within both limits, from `start` if given, and fine-tune it."""
    kept = samples.weights > 0
    samples = Samples(
        samples.x[kept], samples.targets[kept], samples.weights[kept], samples.is_regression
    )
    problem = Values(samples, settings) if samples.is_regression else Classes(samples)
    grower = Grower(samples.x, oblique=settings.oblique)
    workshop = Workshop(
        samples.x, problem, grower, MAX_DEPTH if depth is None else min(depth, MAX_DEPTH)
    )
    if start is None:
        answer, _ = problem.fit(np.arange(len(samples.x)))
        graph = Graph(samples.x[:0], [], [], problem.leaves_of(np.array([answer])))
    else:
        graph = _tidy(with_unit_leads(start), workshop)
    if max_splits is not None and settings.split_cost is None:
        price = 0.0
        graph = _grow_to_budget(graph, workshop, max_splits, settings)
    else:
        price = DEFAULT_SPLIT_COST if settings.split_cost is None else settings.split_cost
        for _ in range(settings.rounds or 2):
            graph = Round(graph, workshop, price, grows=True).run(settings.sweeps or 5)
            graph = drop_unvisited(graph, samples.x)
        if max_splits is not None:
            graph = trim(graph, workshop, max_splits)
    if settings.fine_tune:
        graph = _tidy(Round(graph, workshop, price, grows=False).run(TUNING_SWEEPS), workshop)
    return _with_distributions(graph, samples)


def _grow_to_budget(
    graph: Graph, workshop: Workshop, max_splits: int, settings: TnTSettings
) -> Graph:
    best = trim(graph, workshop, max_splits)
    best_loss = workshop.loss(best)
    if max_splits == 0:
        return best
    price = FIRST * workshop.problem.fit(np.arange(len(workshop.x)))[1] / max_splits
    rounds = settings.rounds or 3
    for _ in range(rounds + 20):
        graph = _tidy(Round(graph, workshop, price, grows=True).run(settings.sweeps or 1), workshop)
        size = graph.n_splits
        if size >= max_splits:
            graph = trim(graph, workshop, max_splits)
            if MID_TUNE:
                graph = _tidy(Round(graph, workshop, 0.0, grows=False).run(MID_TUNE), workshop)
            rounds -= 1
        loss = workshop.loss(graph)
        if LOG:
            print(
                f"  price {price:.2e} size {size} -> {graph.n_splits} loss {loss:.4f} depth {graph.depth}"
            )
        if loss <= best_loss:
            best, best_loss = graph, loss
        if rounds == 0 or loss < 1e-10:
            break
        price *= np.clip(size / (OVERSHOOT * max_splits), 0.33, 2.0)
    return best


def _tidy(graph: Graph, workshop: Workshop) -> Graph:
    return merge_duplicates(drop_unvisited(graph, workshop.x))


def _with_distributions(graph: Graph, samples: Samples) -> Graph:
    if isinstance(graph.leaves, LinearLeaves):
        return graph
    mass = np.zeros((graph.n_leaves, samples.targets.shape[1]))
    np.add.at(mass, graph.route(samples.x), samples.weights[:, None] * samples.targets)
    distributions = (mass / mass.sum(axis=1, keepdims=True)).round(12)
    return graph.replace(leaves=ClassLeaves(distributions.argmax(axis=1), distributions))
