import numpy as np
import pytest

import treepolicy as tp
from tests.policies import random_policy
from treepolicy.policy import effects


def states(policy, count=300):
    rng = np.random.default_rng(1)
    n_columns = len(policy.schema.columns)
    return rng.normal(size=(count, n_columns)) * 10.0 ** rng.integers(-1, 2, n_columns)


@pytest.mark.parametrize("rule", [None, "clip"])
@pytest.mark.parametrize("shared", [False, True])
def test_an_effect_is_the_weight_times_the_spread_where_the_term_is_reached(rule, shared):
    policy = random_policy(np.random.default_rng(0), 5, rule=rule, shared=shared)
    graph, x = policy.graph, states(policy)
    reached = [[] for _ in range(graph.n_nodes)]
    for row in x.tolist():
        leaf = graph.leaf_of(row, path := [])
        for node in [*(split for split, _ in path), graph.n_splits + leaf]:
            reached[node].append(row)

    found = effects.term_effects(policy, x)
    assert len(found) == policy.n_terms
    for term in found:
        values = [row[term.column] for row in reached[term.node]] or [0]
        expected = len(reached[term.node]) / 300, np.mean(values), abs(term.weight) * np.std(values)
        assert (term.reach, term.mean, term.effect) == pytest.approx(expected)

    in_batches = sum(effects.moments(policy, part) for part in np.array_split(x, 7))
    spreads = {(t.node, t.column): t.effect / abs(t.weight) for t in found}
    expected = [spreads[pair] for pair in sorted(spreads)]
    assert effects.spreads_of(in_batches) == pytest.approx(expected, rel=0.01)


def test_importances_do_not_depend_on_units_or_on_faulty_steps():
    policy = random_policy(np.random.default_rng(0), 5)
    x = states(policy)
    units = 2.0 ** np.arange(x.shape[1])
    rescaled = policy.with_graph(policy.graph.replace(weights=policy.graph.weights / units))
    importances = effects.column_importances(policy, x)
    assert importances.sum() == pytest.approx(1)
    assert effects.column_importances(rescaled, x * units) == pytest.approx(importances)
    with_fault = np.vstack([x, np.full_like(x[0], np.nan)])
    assert effects.column_importances(policy, with_fault) == pytest.approx(importances)


def test_a_guard_that_never_acts_has_no_importance():
    rules = "input a\ninput b\nactions x, y\nif a > 9: x\nelif b > 0: x\nelse: y"
    x = np.random.default_rng(0).normal(size=(50, 2))
    assert effects.column_importances(tp.from_rules(rules), x).tolist() == [0, 1]
