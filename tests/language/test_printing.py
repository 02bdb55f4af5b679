import dataclasses
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.policies import AWKWARD_NAMES, cartpole_policy, random_graph, random_policy
from treepolicy import from_rules
from treepolicy.policy import (
    ClassLeaves,
    ContinuousActions,
    DiscreteActions,
    Feature,
    Graph,
    Part,
    Provenance,
    Schema,
    TreePolicy,
)
from treepolicy.policy.editing import merge_duplicates
from treepolicy.policy.printing import NodeFormatter, format_rules

HEADER = """\
input t in "°C"
input door as flag
input mode as category (off, eco, "full power")
input cell as category 10 to 14
"""


def test_the_text_of_a_small_policy():
    assert str(cartpole_policy()) == textwrap.dedent("""\
        environment "CartPole-v1"
        input cart_position in "m" from -4.8 to 4.8
        input cart_velocity in "m/s"
        input pole_angle in "rad" from -0.42 to 0.42
        input pole_angular_velocity in "rad/s"
        actions push_left, push_right

        if 0.1 * cart_velocity + pole_angle + 0.5 * pole_angular_velocity > 0:
            action = push_right
        else:
            action = push_left
        """)


@pytest.mark.parametrize(
    "text",
    [
        """\
        actions rest, cool

        if door and t < 1e-6:
            action = rest
        elif mode is "full power" or cell is 14:
            if t - 0.5 * door + 2 * (mode is eco) > -3:
                action = cool
            else:
                action = rest
        elif t > 4:
            follow block A
        elif cell is 11:
            action = cool
        elif t > 2:
            follow block A
        else:
            action = rest

        block A:
            if mode is off:
                action = rest
            else:
                action = cool
        """,
        """\
        output power in "kW" from 0 to 0.4f as float32

        if t > 4:
            power = clip(-t + 0.1 * door - 2, 0, 0.4f)
        else:
            power = 0
        """,
        """\
        output power from 0 to 5
        output fan from -1 to 1

        power = 2.5 + 2.5 * tanh(t)
        fan = 0.3
        """,
    ],
)
def test_plain_rules_are_written_as_they_were_typed(text):
    text = HEADER + textwrap.dedent(text)
    assert format_rules(from_rules(text)) == text


@given(
    st.integers(0, 2**32),
    st.integers(0, 25),
    st.sampled_from([None, None, "identity", "clip", "tanh"]),
    st.booleans(),
    st.booleans(),
)
@pytest.mark.slow
def test_text_loads_to_an_equal_policy(seed, n_splits, rule, shared, merged):
    rng = np.random.default_rng(seed)
    policy = random_policy(rng, n_splits, 9, rule=rule, shared=shared)
    if merged:
        policy = policy.with_graph(merge_duplicates(policy.graph))
    text = format_rules(policy)
    assert from_rules(text) == policy
    assert max(map(len, text.splitlines())) <= 100


@pytest.mark.parametrize("seed", range(6))
def test_the_rules_of_a_tree_are_python_that_acts_as_the_policy(seed):
    rng = np.random.default_rng(seed)
    policy = random_policy(rng, 12, 2, rule=None)
    policy = policy.with_graph(merge_duplicates(policy.graph)) if seed % 2 else policy
    code = format_rules(policy, header=False)
    code = "".join(
        f" {line.strip()}" if line.split()[0] in ("and", "or") else f"\n{line}"
        for line in code.splitlines()
    )
    for x0, x1 in rng.normal(size=(50, 2)).tolist():
        names = {"x0": x0, "x1": x1, "a0": 0, "a1": 1, "a2": 2}
        exec(code, names)
        assert names["action"] == policy.act([x0, x1])


WORDS = ("if", "Not", "action", "block", "follow", "input", "abs", "e", "inf", "7", "-0", "007")
ODD = ("a\nb", "both \" and '", " padded ", "# x", "“curly”", "\ud800", "e\u0301", "x²")


@pytest.mark.slow
@pytest.mark.parametrize("linear", [False, True])
def test_any_name_stays_text(linear):
    names = (*AWKWARD_NAMES, *WORDS, *ODD)
    features = (
        *(Feature(name, unit=name) for name in names),
        Feature("kind", kind="category", categories=names, start=-3),
    )
    actions = ContinuousActions(names, units=names) if linear else DiscreteActions.named(names, -2)
    schema = Schema(features, actions)
    n_splits = 1 if linear else 40
    rng = np.random.default_rng(0)
    graph = random_graph(rng, n_splits, len(schema.columns), len(names), linear=linear)
    policy = TreePolicy(graph, schema)
    text = format_rules(policy)
    assert from_rules(text) == policy
    assert all(name in text for name in AWKWARD_NAMES)


@pytest.mark.parametrize(
    ("container", "parts"),
    [
        ("array", (Part((2, 2)),)),
        ("tuple", (Part(()), Part((3,)))),
        ("dict", (Part((1,), "z key"), Part((3,), "a"))),
    ],
)
@pytest.mark.parametrize("env_kwargs", [None, {"wind": [1, 'a"#']}])
def test_the_header_keeps_the_schema_and_the_environment(container, parts, env_kwargs):
    features = (
        Feature("a", low=float(np.float32(-4.8)), clamp=(-1e-7, 3e22)),
        Feature("b", kind="flag", low=0, high=1),
        Feature("c", high=2.5, excluded=True),
        Feature("d", kind="category", categories=("-1", "0"), start=-1),
    )
    actions = ContinuousActions(("u", "v"), low=(0, 1), units=("", "N"), shape=(1, 2))
    graph = random_graph(np.random.default_rng(0), 5, 4, 2, linear=True)
    provenance = Provenance("envs\\room.py:Room", env_kwargs, 300, ("one", "two.three"))
    policy = TreePolicy(graph, Schema(features, actions, container, parts), provenance)
    again = from_rules(str(policy))
    assert (again, again.provenance) == (policy, provenance)


@pytest.mark.slow
@pytest.mark.parametrize("side", [0, 1])
def test_a_chain_of_a_thousand_splits_stays_flat(side):
    n = 1000
    children = [(n + split, split + 1 if split < n - 1 else 2 * n) for split in range(n)]
    children = np.flip(children, axis=1) if side else children
    leaves = ClassLeaves(np.arange(n + 1) % 2)
    policy = cartpole_policy().with_graph(Graph(np.ones((n, 4)), np.arange(n), children, leaves))
    assert "\n        " not in str(policy)
    assert from_rules(str(policy)) == policy


def test_a_rounded_view_keeps_small_numbers():
    policy = cartpole_policy((0, 1.23456e-6, -0.99999, 0))
    assert "1.2e-6 * cart_velocity - pole_angle > 0" in format_rules(policy, digits=2)
    assert format_rules(policy, digits=2).startswith("# Rounded")
    with pytest.raises(ValueError, match="digits must be at least 1"):
        format_rules(policy, digits=0)


def test_wording_for_a_picture_leaves_names_unquoted():
    policy = cartpole_policy((-1, 0, 0, 0))
    features = (Feature("a<b & c"), *policy.schema.features[1:])
    formatter = NodeFormatter(
        TreePolicy(policy.graph, dataclasses.replace(policy.schema, features=features))
    )
    assert formatter.question(0) == "a<b & c < 0"
    assert formatter.question(0, holds=False) == "a<b & c >= 0"


@pytest.mark.slow
def test_writing_rules_imports_nothing_heavy():
    code = "import sys, treepolicy.policy.printing; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert not {"scipy", "pydantic", "gymnasium", "numba", "torch"} & set(loaded.stdout.split())
