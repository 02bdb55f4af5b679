"""Several heads: the actions that they give, and a shared graph against separate ones."""

import pickle

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, iterate

from tests.policies import SEVERAL_HEADS, SWITCH, random_policy_for
from treepolicy.errors import InputError, PolicyError, UnsupportedError
from treepolicy.policy import (
    ActionPart,
    ClassLeaves,
    DiscreteActions,
    Graph,
    LinearLeaves,
    MultiActions,
    ProductGraph,
    Schema,
    TreePolicy,
)
from treepolicy.policy.product import separated, shared, smaller_form

SWITCHES = spaces.MultiDiscrete([2, 3], start=[0, -1])
BOX = spaces.Box(np.float32([0, -1]), np.float32([1, 1]))
SPACES = {
    "multi_discrete": SWITCHES,
    "multi_binary": spaces.MultiBinary(2),
    "tuple": spaces.Tuple([spaces.Discrete(3, start=-1), BOX]),
    "dict": spaces.Dict(switches=SWITCHES, valves=BOX),
}
each_space = pytest.mark.parametrize("kind", SPACES)


@each_space
@pytest.mark.parametrize("separate", [False, True])
def test_actions_belong_to_the_space_alone_and_in_batches(kind, separate):
    rng, actions, space = np.random.default_rng(0), SEVERAL_HEADS[kind], SPACES[kind]
    policy, x = random_policy_for(rng, actions, separate=separate), rng.normal(size=(20, 4))
    alone, batch, batched = (
        [policy.act(row) for row in x],
        policy.act_batch(x),
        batch_space(space, 20),
    )
    assert all(action in space for action in alone)
    assert batch in batched
    np.testing.assert_equal(list(iterate(batched, batch)), alone)
    assert np.array_equal(actions.as_rows(alone), actions.as_rows(batch))
    np.testing.assert_equal(actions.greedy(policy.controller().outputs(x)), batch)
    np.testing.assert_equal(actions.checked(alone[0]), alone[0])
    assert actions.perturbed(alone[0], 1, rng) in space
    assert actions.perturbed(batch, 1, rng) in batched
    assert actions.agreement(alone, batch)["agreement"] == 1
    assert list(actions.as_columns(actions.as_rows(batch))) == list(actions.names)


@each_space
@pytest.mark.parametrize("separate", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_every_form_acts_alike(kind, separate, seed):
    rng, actions = np.random.default_rng(seed), SEVERAL_HEADS[kind]
    policy, x = random_policy_for(rng, actions, separate=separate), rng.normal(size=(300, 4))
    graph = pickle.loads(pickle.dumps(policy)).graph
    forms = [shared(graph), separated(graph, actions), shared(separated(graph, actions))]
    for form in [*forms, graph.replace()]:
        assert np.array_equal(form.outputs(x), policy.graph.outputs(x))
    sizes = [policy.with_graph(form).n_terms for form in forms[:2]]
    assert policy.with_graph(smaller_form(graph, actions)).n_terms == min(sizes)
    apart = policy.with_graph(forms[1]).subpolicies
    np.testing.assert_equal([own.act_batch(x) for own in apart], actions.split(policy.act_batch(x)))


def switches(n_heads):
    heads = tuple(DiscreteActions.named(SWITCH.names, name=f"pump_{i}") for i in range(n_heads))
    return MultiActions(heads, "array", (ActionPart("multi_binary", (n_heads,)),))


def stumps(columns, actions):
    graphs = (Graph(np.eye(20)[[c]], [0], [[1, 2]], ClassLeaves([0, 1])) for c in columns)
    schema = Schema.of_numbers(map(str, range(20)), actions)
    return TreePolicy(ProductGraph(graphs, actions), schema)


def test_heads_share_a_graph_only_if_they_ask_the_same():
    actions = switches(3)
    same, different = stumps([4, 4, 4], actions), stumps([1, 2, 3], actions)
    assert same.with_graph(smaller_form(same.graph, actions)).n_terms == 1
    assert smaller_form(different.graph, actions) is different.graph
    assert (different.n_terms, different.depth, different.graph.n_terms) == (3, 1, 7)


def test_a_product_too_large_to_build_still_plays():
    policy = stumps(range(20), switches(20))
    assert policy.act(np.arange(20.0) - 17).tolist() == [0] * 18 + [1, 1]
    assert smaller_form(policy.graph, policy.schema.actions) is policy.graph
    with pytest.raises(UnsupportedError, match="1,048,575 splits"):
        policy.graph.replace()


@pytest.mark.parametrize(("weight", "bias"), [(1, 0), (0, 0.5), (0, 2)])
def test_a_choice_cannot_be_tuned(weight, bias):
    graph = Graph(np.zeros((0, 1)), [], [], LinearLeaves([[[0], [weight]]], [[1, bias]]))
    with pytest.raises(PolicyError, match="leaves do not fit"):
        TreePolicy(graph, Schema.of_numbers("x", switches(2)))


def test_actions_in_words():
    actions = SEVERAL_HEADS["tuple"]
    action = actions.parse("outlet=-1, fan=back, inlet=0.5")
    np.testing.assert_equal(action, (-1, [0.5, -1]))
    np.testing.assert_equal(actions.parse("back,0.5,-1"), action)
    np.testing.assert_equal(actions.checked(["back", [0.5, -1]]), action)
    assert actions.describe(action, str) == "fan = back, inlet = 0.5, outlet = -1.0"
    with pytest.raises(InputError, match="fan, inlet, outlet"):
        actions.parse("back")
    with pytest.raises(InputError, match="One looks like"):
        actions.checked(1)
