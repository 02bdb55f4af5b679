"""Every program against `act`."""

import numpy as np
import pytest

import treepolicy as tp
from tests.exporters.programs import run_c, run_onnx, run_python
from tests.exporters.specimens import (
    MIXED,
    SPECIMENS,
    act_on,
    chain,
    continuous,
    discrete,
    hard_inputs,
    ordinary_inputs,
)
from tests.policies import cartpole_policy
from treepolicy.exporters.code import to_c, to_onnx, to_python, to_structured_text
from treepolicy.policy import Feature

TANH_TOLERANCE = 1e-12


def c_actions(policy, inputs):
    statuses, actions = run_c(policy, inputs)
    assert not statuses.any()
    return actions


def onnx_actions(policy, inputs):
    actions, valid = run_onnx(policy, inputs)
    assert valid.all()
    return actions


each_program = pytest.mark.parametrize("run", [run_python, c_actions, onnx_actions])


@pytest.mark.slow
@each_program
@pytest.mark.parametrize("name", SPECIMENS)
def test_same_action_on_and_next_to_every_boundary(run, name):
    policy = SPECIMENS[name]()
    inputs = hard_inputs(policy)
    actions, expected = run(policy, inputs), act_on(policy, inputs)
    assert actions.shape == expected.shape
    np.testing.assert_allclose(actions, expected, 0, TANH_TOLERANCE if name == "tanh" else 0)


@pytest.mark.slow
@each_program
def test_same_leaf_in_random_graphs(run):
    for seed in range(10, 16):
        policy = discrete(n_splits=seed * 2, shared=seed % 2, seed=seed)
        inputs = hard_inputs(policy)
        assert run(policy, inputs).tolist() == act_on(policy, inputs).tolist()


@pytest.mark.slow
@each_program
def test_same_action_in_visited_float32_states(run):
    policy = cartpole_policy()
    states = tp.evaluate(policy, "CartPole-v1", episodes=1, seed=1).trace().x.astype(np.float32)
    assert run(policy, states).tolist() == act_on(policy, states).tolist()


@pytest.mark.slow
@each_program
def test_a_tie_says_no_and_float32_is_widened_before_it_is_compared(run):
    policy = cartpole_policy((0, 0, 1, 0))
    low = float(np.float32(0.371))
    for threshold, expected in [(low, 0), (np.nextafter(low, 0), 1)]:
        moved = policy.with_graph(policy.graph.replace(thresholds=[threshold]))
        assert run(moved, np.full((1, 4), 0.371, np.float32)).tolist() == [expected]


@pytest.mark.slow
def test_the_boundary_inputs_would_notice_fused_arithmetic():
    policy = SPECIMENS["tree"]()
    inputs = hard_inputs(policy)
    unguarded = to_c(policy).replace("volatile ", "")
    if run_c(policy, inputs, unguarded)[1].tolist() == act_on(policy, inputs).tolist():
        pytest.skip("This compiler or processor does not fuse, so nothing tests the guard.")
    assert c_actions(policy, inputs).tolist() == act_on(policy, inputs).tolist()


@pytest.mark.slow
def test_python_takes_the_deepest_graph_and_the_longest_sum():
    wide = discrete(tuple(Feature(f"x{index}") for index in range(4096)), 1, shared=False)
    for policy in (chain(1000, shared=True), chain(1000, shared=False), wide):
        inputs = ordinary_inputs(policy, 20)
        assert run_python(policy, inputs).tolist() == act_on(policy, inputs).tolist()


@pytest.mark.parametrize("write", [to_python, to_c, to_structured_text, to_onnx])
def test_size_grows_linearly_though_the_paths_grow_exponentially(write):
    small, large = (len(write(chain(length, shared=True))) for length in (60, 240))
    assert 2 * small < large < 4.5 * small


@pytest.mark.slow
@pytest.mark.parametrize("policy", [discrete(MIXED), continuous("clip", MIXED)], ids=repr)
def test_what_act_refuses_never_becomes_an_action(policy):
    faults = [(0, np.nan), (3, np.nan), (4, np.inf), (5, -np.inf), (2, 2), (2, -2), (2, 0.5)]
    inputs = ordinary_inputs(policy, len(faults) + 1)
    inputs[-1, 1] = np.nan  # Nothing reads it.
    for row, (index, value) in zip(inputs, faults, strict=False):
        row[index] = value
        with pytest.raises(ValueError, match=MIXED[index].name):
            run_python(policy, [row])

    statuses, actions = run_c(policy, inputs)
    assert statuses.tolist() == [1, 1, 1, 1, 2, 2, 2, 0]
    assert (actions[:-1] == 77).all()

    actions, valid = run_onnx(policy, inputs)
    assert valid.tolist() == [False] * len(faults) + [True]
    assert (np.isnan(actions[:-1]) | (actions[:-1] == -(2**63))).all()
    assert np.array_equal(actions[-1], policy.act(inputs[-1]))


@pytest.mark.slow
def test_an_action_that_overflows_is_refused():
    policy = continuous("identity", dtype="float32")
    inputs = ordinary_inputs(policy, 1) * 1e60
    with pytest.raises(ValueError, match="overflows"):
        run_python(policy, inputs)
    assert run_c(policy, inputs)[0].tolist() == [3]
    assert run_onnx(policy, inputs)[1].tolist() == [False]
