"""Where a search begins: the best constant action, and smaller students of a given policy."""

import math
from collections.abc import Iterator

import numpy as np

from treepolicy.environments.baselines import RandomController
from treepolicy.policy import Graph, TreePolicy
from treepolicy.rollouts.episodes import STEPS, Episodes
from treepolicy.search.coefficients import coefs_of, number_heads, with_coefs
from treepolicy.search.distribution import PolicyDistribution, Tuned
from treepolicy.search.episodes import COST_OF_A_RACE, States
from treepolicy.search.fitness import Fitness
from treepolicy.search.grafting import constant_policy, random_constant
from treepolicy.search.imitation import Imitation
from treepolicy.search.removals import pruning_path, splits_only, terms_beyond, terms_only
from treepolicy.search.rounding import WORKING_PRECISION, rounded
from treepolicy.search.signals import Candidates
from treepolicy.search.sizes import Sizes
from treepolicy.search.tuning import FIRST_STEP, tune

_CONSTANTS, _EPISODES_FOR_CONSTANTS, _CONSTANT_STEP = 32, 2_000, 0.03
_SPLITS = (0, 1, 2, 4, 7)
_MAX_TUNABLE_TERMS, _MAX_DENSE_TERMS = 110, 300
MOST_EXCESS = 3.5  # A start has up to so many times `max_terms`.
_TERMS_AN_EQUATION = 2.4  # With fewer than that for each, a student is not worth trying.
_ROUNDS, _EPISODES_A_ROUND, _REFITS, _MOST_STATES = 7, 4, 3, 3_000
_RIDGE = 3e-3  # Large weights that cancel each other imitate well, and do not survive tuning.
_SPARE_LOSS, _SPARE_SHARE = 1.15, 0.01  # Times the loss with all terms, and of the states.
_TINY = 1e-6  # A term that is there to be fitted.


def best_constant(sizes: Sizes, candidates: Candidates, random: Episodes, steps: float) -> Tuned:
    """By return alone. What constant and random actions show is where signals are found too."""
    episodes, evaluator = sizes.episodes, sizes.episodes.evaluator
    steps = min(steps, _EPISODES_FOR_CONSTANTS * episodes.length)
    schema, affordable = evaluator.task.schema, steps / episodes.length / COST_OF_A_RACE
    rows = (tuple(random_constant(schema.actions, episodes.rng)) for _ in range(4 * _CONSTANTS))
    kept = list(dict.fromkeys(rows))[: int(np.clip(affordable, 4, _CONSTANTS))]
    tried = [constant_policy(schema, np.array(row)) for row in kept]
    if sizes.settings.find_signals:
        player = RandomController(evaluator.task)
        seen = evaluator.play(player, episodes.fresh_seeds(4), STEPS, fast=True)
        candidates.find(Episodes.join([seen, *episodes.record(tried[:8], 1)]))
    episodes.fitness = Fitness((), tried[0], random.by_measure, random.seeds, lead=0.0)
    best = episodes.winner(tried[0], tried, min(steps / 2, 30 * len(tried) * episodes.length))
    around = PolicyDistribution.around(best, np.zeros((1, len(schema.columns))), _CONSTANT_STEP)
    if not around.n_directions:
        return Tuned(best, np.empty(0), None, FIRST_STEP)
    tuned = tune(around, episodes, steps / 2)
    best = episodes.winner(around.policy, [around.policy, tuned.policy], steps / 10)
    return Tuned(best, np.empty(0), None, tuned.step)


def students(given: TreePolicy, sizes: Sizes, states: States, end: float) -> Iterator[TreePolicy]:
    """From one linear rule up, while the steps are short of `end`. If the given policy has a shape
    that is not allowed, the first is as like it as is allowed, whatever that costs.
    """
    settings, n_graphs = sizes.settings, len(given.graphs)
    if not sizes.has_an_allowed_shape(given):
        n_splits = min(sizes.free_splits(given) / n_graphs, given.n_splits)
        yield _student(given, sizes, states, int(n_splits), math.inf, end)
    if sizes.episodes.constraints.limits and given.provenance.method is None:
        return  # A person's rules keep limits by a structure that a student would not copy.
    most = math.inf if settings.max_terms is None else settings.max_terms
    n_numbers = sum(map(bool, number_heads(given.schema.actions)))
    choices = (len(np.unique(g.leaf_biases)) for head, g in given.heads if head.is_choice.all())
    fewest = max((max(count - 1, 1) for count in choices), default=0)
    for n_splits in sorted({fewest, *(count for count in _SPLITS if count > fewest)}):
        n_equations = n_graphs * n_splits + (n_splits + 1) * n_numbers
        is_roomy = n_splits == fewest or _TERMS_AN_EQUATION * n_equations <= most
        is_smaller = n_graphs * n_splits <= min(given.n_splits - 1, sizes.free_splits(given))
        if is_roomy and is_smaller and sizes.episodes.spent < end:
            n_terms = min(_MAX_TUNABLE_TERMS, given.n_terms - 1, MOST_EXCESS * max(most, 1))
            yield _student(given, sizes, states, n_splits, n_terms, end)


def _student(
    given: TreePolicy, sizes: Sizes, states: States, n_splits: int, n_terms: float, end: float
) -> TreePolicy:
    """With at most this many splits in each graph, refitted on the states that it goes on to visit.
    With `n_terms`, any node may read any feature that the given policy reads.
    """
    episodes, rounds = sizes.episodes, []
    states, graphs = states.sample(_MOST_STATES, episodes.rng), list(given.graphs)
    for done in range(_ROUNDS):
        for index, (actions, graph) in enumerate(given.heads):
            one = Imitation(graph, actions, states, ridge=_RIDGE)
            if done:
                fitted = one.refit(one.refit(one.in_standard_units(graphs[index])))
            else:
                excluded = sizes.excluded_columns(given)
                fitted = _first_graph(one, excluded, sizes, n_splits, n_terms / len(graphs))
            graphs[index] = one.in_raw_units(fitted)
        student = rounded(given.with_graphs(graphs), states.x, WORKING_PRECISION)
        played = episodes.record([student], _EPISODES_A_ROUND)[0]
        visited = episodes.states(played, given.schema)
        states = States.join([states, visited.sample(len(states) // (done + 2), episodes.rng)])
        rounds.append((played.mean, done, student))
        if episodes.spent >= end:
            break
    return max(rounds)[2]


def _first_graph(
    imitation: Imitation, excluded: list[int], sizes: Sizes, n_splits: int, n_terms: float
) -> Graph:
    graph, coefs = imitation.start, coefs_of(imitation.start)
    if excluded:
        coefs[:, excluded] = 0  # In standard units, this puts each column's mean in its place.
        graph = imitation.refit(with_coefs(graph, coefs))
    is_read = np.asarray(coefs_of(graph)[:, :-1].any(axis=0))
    if n_splits == 0 and any(imitation.numbers):
        graph = graph.redirect({0: graph.n_nodes - 1})
    graph = [graph, *pruning_path(imitation, graph, splits_only, n_splits)][-1]
    if n_terms < math.inf and len(coefs_of(graph)) * is_read.sum() <= _MAX_DENSE_TERMS:
        graph = _dense(imitation, graph, is_read)
    if (longest := sizes.settings.max_terms_per_split) is not None:
        graph = [graph, *pruning_path(imitation, graph, terms_beyond(longest))][-1]
    if n_terms < math.inf:
        share = max(int(n_terms), 1)
        graph = [graph, *pruning_path(imitation, graph, terms_only, share, keeps_nodes=True)][-1]
        if graph.n_splits:
            graph = _without_spare_terms(imitation, graph)
    return graph


def _without_spare_terms(imitation: Imitation, graph: Graph) -> Graph:
    """Fewer numbers are tuned faster, and splits need few."""
    allowed = _SPARE_LOSS * imitation.losses(graph)[0].sum() + _SPARE_SHARE * len(imitation.x)
    for sparser in pruning_path(imitation, graph, terms_only, keeps_nodes=True):
        if imitation.losses(sparser)[0].sum() > allowed:
            break
        graph = sparser
    return graph


def _dense(imitation: Imitation, graph: Graph, is_read: np.ndarray) -> Graph:
    """The leaves begin in the middle of their range, since a saturated one would not move."""
    coefs = coefs_of(graph)
    numbers = [None] * graph.n_splits + imitation.numbers * graph.n_leaves
    for place, (coef, number) in enumerate(zip(coefs, numbers, strict=False)):
        if number is not None:
            coef[:] = 0.0
            coef[-1] = np.mean(number.bounds) if number.is_bounded and number.rule == "clip" else 0
        if number is not None or place < graph.n_splits:
            coef[:-1][is_read & (coef[:-1] == 0)] = _TINY
    graph = with_coefs(graph, coefs)
    for _ in range(_REFITS):
        graph = imitation.refit(graph)
    return graph
