import dataclasses
import itertools
import json
from pathlib import Path

import numpy as np
import pytest

import treepolicy as tp
from tests.policies import cartpole_policy, random_policy
from treepolicy.errors import InputError
from treepolicy.policy import ClassLeaves, Feature, Graph, Schema, TreePolicy

LEANING = "pole_angle > 0.1 and pole_angular_velocity > 0"


def rules(text, inputs="input x\ninput y", actions="actions no, yes"):
    return tp.from_rules(f"{inputs}\n{actions}\n{text}")


def yes_if(condition, **header):
    return rules(f"if {condition}: yes\nelse: no", **header)


def in_unit_box(policy):
    features = tuple(dataclasses.replace(f, low=-1.0, high=1.0) for f in policy.schema.features)
    return TreePolicy(policy.graph, dataclasses.replace(policy.schema, features=features))


@pytest.mark.slow
@pytest.mark.parametrize("rule", [None, "identity", "clip", "tanh"])
def test_verdicts_agree_with_dense_sampling(rule):
    rng, seen = np.random.default_rng(1), set()
    grid = np.array(list(itertools.product(np.linspace(-1, 1, 41), repeat=2)))
    for turn in range(20):
        policy = in_unit_box(random_policy(rng, 10, 2, 2, rule=rule, shared=turn % 2))
        (a, b), c = rng.normal(size=2), rng.uniform(0, 1.5)
        actions = policy.act_batch(grid)[a * grid[:, 0] + b * grid[:, 1] > c]
        if rule is None:
            usual = int(actions.mean() > 0.5) if len(actions) else 0
            then, keeps = f"action == a{usual}", lambda action, usual=usual: action == usual
        else:  # Either side of the greatest action seen.
            top = actions[:, 1].max(initial=-1) + rng.choice([-0.01, 0.3])
            then, keeps = f"a1 <= {top}", lambda action, top=top: action[1] <= top
        result = tp.check(policy, when=f"{a} * x0 + {b} * x1 > {c}", then=then)
        seen.add(result.status)
        if result.counterexample:
            x0, x1 = x = result.counterexample.observation
            assert a * x0 + b * x1 > c and np.abs(x).max() <= 1 and not keeps(policy.act(x))
        else:
            assert all(map(keeps, actions))
            assert (result.status == "vacuous") == (abs(a) + abs(b) <= c)
    assert seen == {"proved", "counterexample", "vacuous"}


@pytest.mark.parametrize("size", [1e-3, 1e-6, 1e-9])
@pytest.mark.parametrize("scales", [(1, 1, 1, 1), (1e-5, 1, 1e4, 30)])
def test_a_violation_planted_in_a_tiny_simplex_is_found(size, scales):
    rng = np.random.default_rng(2)
    policy = random_policy(rng, 12, 4, 2, shared=True)
    graph, centre = policy.graph, rng.normal(size=4)
    faces = rng.normal(size=(4, 4))
    faces = np.vstack([faces, -faces.sum(axis=0)])
    # The leaf at the centre gains five splits, which lead to a1 only inside all five faces.
    n, host = graph.n_splits, graph.n_splits + graph.leaf_of(centre)
    good, bad = n + 5, n + 6
    children = np.where(
        graph.children == host, n, np.where(graph.children < n, graph.children, good)
    )
    children = [*children, *((good, n + k) for k in range(1, 5)), (good, bad)]

    def planted(size):
        weights = np.vstack([graph.weights, faces]) / scales
        thresholds = [*graph.thresholds, *(faces @ centre - size)]
        return policy.with_graph(Graph(weights, thresholds, children, ClassLeaves([0, 1])))

    found = tp.check(planted(size), then="action == a0").counterexample.observation
    assert planted(size).act(found) == 1
    np.testing.assert_allclose(found / scales, centre, atol=100 * size)
    assert tp.check(planted(-size), then="action == a0").status == "proved"


@pytest.mark.slow
def test_flags_and_categories_agree_with_trying_them_all():
    features = (
        *(Feature(f"f{index}", kind="flag") for index in range(2)),
        Feature("cut", kind="flag", clamp=(-1.0, 0.4)),
        Feature("mode", kind="category", categories=("a", "b", "c"), start=2),
    )
    everything = list(itertools.product([0, 1], [0, 1], [0, 1], [2, 3, 4]))
    rng, seen = np.random.default_rng(3), set()
    for _ in range(30):
        base = random_policy(rng, 6, 6, 3)
        policy = TreePolicy(base.graph, Schema(features, base.schema.actions))
        rows = [(f0, f1, cut, m) for f0, f1, cut, m in everything if f0 + cut > 0.6 and m != 3]
        result = tp.check(policy, when="f0 + cut > 0.6 and mode is not b", then="action != a0")
        assert result.status == ("counterexample" if 0 in policy.act_batch(rows) else "proved")
        assert not result.counterexample or tuple(result.counterexample.observation) in rows
        seen.add(result.status)
    assert len(seen) == 2


FLAGS = "input x as flag\ninput y as flag"
CLAMPED = "input x clamped -1 to 1\ninput y from 0 to 1 excluded"


@pytest.mark.parametrize(
    ("condition", "inputs", "when", "status"),
    [
        ("x > 1", None, "x > 1", "proved"),
        ("x > 1", None, "x >= 1", "counterexample"),
        ("x + 0.3 * y > 1", None, "x + 0.3 * y > 1", "proved"),
        ("x + 0.3 * y > 1", None, "x + 0.3 * y == 1 and y == 0", "counterexample"),
        ("x + 0.5 * y > 0", None, "x > 0 and y >= 0", "proved"),
        ("x < 1e20", None, "y > 0", "counterexample"),
        ("x > 1", None, "x > 2 and x < 1", "vacuous"),
        ("x > 1", None, "x + y > 2 and x - y > 2 and x < 1", "vacuous"),
        ("x > 1", "input x from 0 to 1", "x > 1", "vacuous"),
        ("abs(x + y - 0.5) > 0.4", FLAGS, "true", "proved"),
        ("x + y > 1", FLAGS, "x + y > 0.5 and x - y == 0", "proved"),
        ("x + y > 1", FLAGS, "0.2 < x + y < 0.8", "vacuous"),
        ("x < 2", CLAMPED, "x > 5", "proved"),
        ("x > 2", CLAMPED, "x > 5", "counterexample"),
        ("x > 0", CLAMPED, "x - y > 0.1", "proved"),
        ("x > 0", CLAMPED, "x + y > 0.1", "counterexample"),
    ],
)
def test_ties_bounds_flags_and_clamps(condition, inputs, when, status):
    policy = yes_if(condition, inputs=inputs) if inputs else yes_if(condition)
    result = tp.check(policy, when=when, then="action == yes")
    assert (result.status, bool(result)) == (status, status == "proved")
    if result.counterexample:
        assert eval(when, dict(result.counterexample.values))
        assert policy.act(result.counterexample.observation) == 0


@pytest.mark.parametrize(
    ("equation", "when", "then", "status"),
    [
        ("2 * tanh(x + y)", None, "abs(u) <= 2", "proved"),
        ("2 * tanh(x + y)", None, "u < 2", "counterexample"),
        ("2 * tanh(x + y)", "x + y > 0.55", "action > 1", "proved"),  # atanh(0.5) is 0.5493.
        ("2 * tanh(x + y)", "x + y > 0.549", "action > 1", "counterexample"),
        ("x + y", "x > 3 and y > -1", "u == 2", "proved"),
        ("x + y", "u < -1.5", "x < 0 or y < 0", "proved"),
        ("x + y", "u > 2", "x > 0", "vacuous"),
        ("0.1", None, "u <= 0.1", "counterexample"),  # As a float32, 0.1 is a little more.
    ],
)
def test_bounds_on_a_continuous_action(equation, when, then, status):
    policy = rules(f"u = {equation}", actions="output u from -2 to 2 as float32")
    assert tp.check(policy, when=when, then=then).status == status


def test_what_rounding_could_decide_is_never_simply_proved():
    policy = yes_if("x + 5 * y > 1")
    (thin,) = tp.check(policy, when="3 * x + 15 * y > 3", then="action == yes")
    assert thin.status in ("undecided", "counterexample") and "rounding" in thin.answer
    (wide,) = tp.check(policy, when="3 * x + 15 * y > 3.3", then="action == yes")
    assert wide.status == "proved" and "for values up to" in wide.answer


def test_a_shared_node_is_not_tried_once_for_each_path():
    blocks = "".join(
        f"block b{k}:\n  if x{k} > 0:\n    if x{k} > 1: yes\n    elif x{k} > 0.5: follow b{k + 1}\n"
        f"    else: yes\n  else: follow b{k + 1}\n"
        for k in range(30)
    )
    inputs = "\n".join(f"input x{k}" for k in range(31))
    policy = rules(f"follow b0\n{blocks}block b30:\n  if x30 > 0: yes\n  else: no", inputs)
    assert tp.check(policy, when="x30 > 1", then="action == yes", budget=100).status == "proved"
    assert tp.check(policy, then="action == yes", budget=100).status == "counterexample"


def test_the_command_its_exit_codes_and_its_budget(cli):
    cartpole_policy().save("p.json")
    claim = ("--then", "action == push_right")
    code, out, _ = cli("check", "p.json", "--when", LEANING, *claim, "--json")
    values = json.loads(out)["claims"][0]["counterexample"]
    assert (code, cartpole_policy().act(list(values.values()))) == (1, 0)
    assert all(len(repr(value)) < 6 for value in values.values())

    code, out, _ = cli("check", "p.json", "--when", LEANING + " and cart_velocity > -1", *claim)
    assert (code, "Proved" in out) == (0, True)
    code, out, _ = cli("check", "p.json", "--when", "pole_angle > 1", *claim)
    assert (code, "No observation" in out) == (2, True)

    random_policy(np.random.default_rng(0)).save("q.json")
    when = "x0 + x1 > 1 and x0 - x1 > 1 or x0 + x2 > 1 and x0 - x2 > 1.5"
    code, out, _ = cli("check", "q.json", "--when", when, "--then", "x0 > 0.9", "--budget", 1)
    assert (code, "Raise --budget" in out) == (3, True)


def test_a_file_of_claims(cli):
    cartpole_policy((0, 0, 1, 0.5)).save("p.json")
    text = (
        f'"catches the pole": when {LEANING}  # falling right\n\tthen action == push_right\n\n'
        "always action in (push_left, 1)\nwhen action is push_left then pole_angle <= 0\n"
    )
    Path("claims.txt").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    code, out, _ = cli("check", "p.json", "--claims", "claims.txt", "--json")
    claims = json.loads(out)["claims"]
    assert (code, [c["status"] for c in claims]) == (1, ["proved", "proved", "counterexample"])
    assert claims[0]["claim"] == f'"catches the pole": when {LEANING} then action == push_right'


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"when": "pole_angel > 0", "then": "true"}, r"--when, line 1, column 1.*'pole_angle'"),
        ({"then": "action == push_rigth"}, r"column 11.*'push_right'"),
        ({"then": "action = push_left"}, "write =="),
        ({"require": "when pole_angle > 1 then action == 0"}, "says nothing"),
        ({"then": " "}, "expected a condition"),
        ({"when": "pole_angle > 0"}, "--then"),
        ({"claims": "missing.txt"}, "Cannot read missing.txt"),
        ({"then": "true", "budget": 0}, "at least 1"),
    ],
)
def test_a_mistake_in_a_claim_is_named(arguments, message):
    with pytest.raises(InputError, match=message):
        tp.check(cartpole_policy(), **arguments)


def many_clamps(condition, n=24):
    return yes_if(condition, inputs="\n".join(f"input x{i} clamped -10 to 10" for i in range(n)))


@pytest.mark.parametrize("each", ["-1 < x{} < 1", "x{} > -1", "-20 < x{} < 20", "abs(x{}) >= 0"])
def test_clamped_features_do_not_multiply_the_cases(each):
    policy = many_clamps("x0 > 0 or " + " + ".join(f"x{i}" for i in range(24)) + " > 500")
    when = " and ".join(each.format(i) for i in range(4 if "abs" in each else 24))
    assert tp.check(policy, when=f"x0 > 0 and {when}", then="action == yes", budget=40)
    assert tp.check(policy, when=when, then="action == yes", budget=40).counterexample


@pytest.mark.slow
def test_nor_do_they_in_a_sum():
    total = " + ".join(f"x{i}" for i in range(12))
    policy, small = many_clamps(f"{total} > 0"), [f"-1 < x{i} < 1" for i in range(12)]
    assert tp.check(policy, when=" and ".join([f"{total} > 0", *small]), then="action == yes")
    found = tp.check(policy, when=f"{total} > 1", then="action == yes").counterexample.observation
    assert found[:12].sum() > 1 and found[:12].clip(-10, 10).sum() <= 0


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["integer", "number"])
def test_clamps_and_whole_numbers_agree_with_trying_a_grid(kind):
    rng, seen = np.random.default_rng(4), set()
    axis = np.arange(-3, 3.1, 1 if kind == "integer" else 0.125)
    grid = np.array(list(itertools.product(axis, repeat=2)))
    for _ in range(60):
        base = random_policy(rng, 3, 2, 2)
        clamps = [[None, (-1.0, 2.0), (-1.5, 0.5)][index] for index in rng.integers(3, size=2)]
        features = [Feature(n, "", kind, -3, 3, c) for n, c in zip("xy", clamps, strict=True)]
        policy = TreePolicy(base.graph, Schema(tuple(features), base.schema.actions))
        lefts = rng.choice(["x", "y", "x + y", "x - 2 * y", "0.5 * x + y"], size=3)
        parts = [f"{x} {rng.choice(['<', '>=', '>'])} {rng.integers(-5, 6) / 2}" for x in lefts]
        meets = eval(" & ".join(f"({p})" for p in parts), {"x": grid[:, 0], "y": grid[:, 1]})
        result = tp.check(policy, when=" and ".join(parts), then="action == a0")
        seen.add(result.status)
        if example := result.counterexample:
            assert eval(" and ".join(parts), dict(example.values)) and example.action == 1
            assert kind == "number" or not (example.observation % 1).any()
        else:
            assert result.status != "undecided" and not policy.act_batch(grid[meets]).any()
            assert kind == "number" or (result.status == "vacuous") == (not meets.any())
    assert seen == {"proved", "counterexample", "vacuous"}


@pytest.mark.parametrize(
    ("condition", "when"), [("x >= 17", "x > 16"), ("x + 2 * y >= 4", "x + 2 * y > 3")]
)
def test_no_whole_number_lies_between_two_others(condition, when):
    whole = yes_if(condition, inputs="input x as integer\ninput y as integer")
    assert tp.check(whole, when=when, then="action == yes").status == "proved"
    assert tp.check(yes_if(condition), when=when, then="action == yes").counterexample


def test_recorded_claims_are_checked_unless_replaced_or_left_out(cli):
    recorded = ("when x > 1 then action == yes", "require return > 0", "vary mass: 1, 2")
    yes_if("x > 1").with_provenance(requirements=recorded).save("p.json")
    Path("other.txt").write_text("always action == yes\nrequire trip:sum == 0\nvary mass: 3\n")

    def checked(*flags):
        code, out, _ = cli("check", "p.json", *flags, "--json")
        result = json.loads(out)
        unchecked = None if result["unchecked_limits"] else True
        assert result["requirements_met"] is (False if code else unchecked)
        return code, len(result["claims"]), len(result["unchecked_limits"])

    assert checked() == (0, 1, 1)
    assert checked("--require", "when x < 0 then action == no", "mean return > 1") == (0, 2, 2)
    assert checked("--requirements", "other.txt") == (1, 1, 1)
    assert checked("--claims", "other.txt") == (1, 2, 2)
    assert checked("--no-requirements", "--then", "true") == (0, 1, 0)
    assert "treepolicy evaluate" in cli("check", "p.json")[1]
    code, _, err = cli("check", "p.json", "--no-requirements", "--require", "return > 0")
    assert code == 2 and "no claim" in err and "treepolicy evaluate" in err


def test_a_proof_says_when_observations_have_left_the_bounds():
    policy = yes_if("x < 0", inputs="input x from 0 to 1")
    assert "outside" not in str(tp.check(policy, then="action == no"))
    result = tp.check(policy.with_provenance(outside_bounds={"x": (-1.5, 1)}), then="action == no")
    assert "outside" in str(result) and "x: seen -1.5 to 1, declared 0 to 1" in str(result)
    assert result.to_dict()["outside_bounds"] == {"x": [-1.5, 1]}
    assert -1.5 <= result.counterexample.values["x"] < 0
