"""What rules, signals, claims and limits share, and what rules text carries."""

import dataclasses
import math
import re

import numpy as np
import pytest

import treepolicy as tp
from tests.policies import random_policy
from treepolicy.errors import InputError, PolicyError
from treepolicy.language import (
    Scope,
    Source,
    read_expression,
    read_number,
    read_range,
    to_condition,
)
from treepolicy.language.conditions import inequalities_of
from treepolicy.language.parameters import with_values
from treepolicy.policy.parsing import with_settings
from treepolicy.policy.printing import format_rules
from treepolicy.policy.scopes import claim_scope, with_signals_for
from treepolicy.policy.signals.program import program_of
from treepolicy.policy.storage import from_json, to_json

HEAD = "input x from -5 to 5\ninput y from 1 to 4\noutput u from 0 to 200\n"


def statement(text):
    (only,) = Source(text, "text").statements()
    return only


def run(policy, rows):
    controller = policy.controller()
    return [float(controller.act(row)[0]) for row in rows]


def signal(text, rows):
    return run(tp.from_rules(f"input x\ninput y\noutput u\nsignal s = {text}\nu = s"), rows)


def test_the_new_functions_by_hand():
    rows = [[9, 2], [4, -8], [1, 4], [16, 1], [0, 5]]
    assert signal("sqrt(x) + x / y", rows) == [7.5, 1.5, 1.25, 20, 0]
    assert signal("delay(x, 3)", rows) == [9, 9, 9, 9, 4]
    assert signal("delay(x, 1)", rows) == signal("previous(x)", rows)
    assert signal("delay(x, 2) + change(x)", rows) == [9, 4, 6, 19, -15]
    assert signal("1 + delay(action, 2)", rows) == [1, 1, 2, 2, 3]
    assert signal("tanh(x) * pi", rows[:1]) == [math.tanh(9) * math.pi]


def test_memory_does_not_take_in_a_quotient_of_the_action_that_has_no_value():
    rows = [[1, 1], [1, 0], [1, 1], [1, 1]]
    assert signal("integral(min(x / (y + 0 * action), 5), 0, 9)", rows) == [0, 1, 1, 2]


@pytest.mark.parametrize("text", ["min(x / y, 1)", "y / y > 0", "max(0, sqrt(y - 1))"])
def test_no_function_hides_a_division_by_zero_or_the_root_of_a_negative(text):
    with pytest.raises(InputError, match="signal 's'"):
        signal(text, [[1, 0]])


@pytest.mark.parametrize(
    ("text", "bounds"),
    [
        ("x / y", (-5, 5)),
        ("1 / (y - 1)", (1 / 3, math.inf)),
        ("1 / (1 - y)", (-math.inf, -1 / 3)),
        ("y / x", (-math.inf, math.inf)),
        ("sqrt(y)", (1, 2)),
        ("delay(action + 1, 4)", (0, 201)),
    ],
)
def test_their_ranges(text, bounds):
    assert tp.from_rules(f"{HEAD}signal s = {text}\nu = s").schema.sources[-1].bounds == bounds


def test_a_guessed_flag_keeps_its_declared_range():
    text = "input n as flag from 0 to 10 inferred\noutput u\nsignal s = 2 * n\nu = s"
    assert tp.from_rules(text).schema.sources[-1].bounds == (0, 20)


def test_a_program_over_plain_names():
    texts = {"reward": "-abs(tank.level - goal)", "travel": "abs(change(q[1]))"}
    program = program_of(texts, ["tank.level", "q[1]"], {"goal": 2})
    first = [3.0, 1.0, *[0.0] * program.n_state]
    assert program.compute_signals(first) == [-1, 0]
    assert program.compute_signals([0.5, 4.0, *program.on_numbers.next_state(first)]) == [-1.5, 3]


@pytest.mark.parametrize(
    ("line", "tokens"),
    [
        ("require 95% a/b.c:sum ≤ 2*50", ["require", 95, "%", ("a/b.c", "sum"), "<=", 2, "*", 50]),
        ('t: Require mean "a b" : max>0', ["t", ":", "Require", "mean", ("a b", "max"), ">", 0]),
        ("vary k: [−1, {a: 'x#'}], a//b  # why", ["vary", "k", ":", "[-1, {a: 'x#'}], a//b"]),
        ("vary: vary k:", ["vary", ":", "vary", "k", ":"]),
        ("when x > 1\n  then y", ["when", "x", ">", 1, "then", "y"]),
    ],
)
def test_the_lexer_leaves_the_environments_own_words_alone(line, tokens):
    assert [token.value for token in statement(line).tokens] == tokens


def test_numbers_and_ranges():
    scope = Scope.of_constants({"k": 0.2})
    assert read_number(statement("68 * k <= 3"), scope) == 13.6
    assert "0, 13.6)" in str(tp.from_rules(f"{HEAD}signal s = integral(x, 0, 0.2 * 68)\nu = s"))
    for values, expected in [("-k to 2 * k", (-0.2, 0.4)), ("1, 2", None), ("[1]", None)]:
        line = statement(f"vary a: {values}")
        line.position = 3
        assert read_range(line, scope) == expected


def test_a_claim_reads_the_past_through_a_signal():
    schema, line = tp.from_rules(f"{HEAD}u = 0").schema, statement("abs(u - previous(u)) <= 10")
    tree = read_expression(line, claim_scope(schema))
    schema = with_signals_for(schema, [tree])
    assert schema.column_names == ["x", "y", "previous(u)"]
    assert with_signals_for(schema, [tree]) is schema
    questions = inequalities_of(to_condition(tree, claim_scope(schema), line))
    assert [q[:3] for q in questions] == [(((2, -s), (3, s)), 10, False) for s in (1, -1)]


FULL = """\
step 0.5 seconds
input x from -5 to 5
input y from 1 to 4
inputs as float32
output n from 0 to 9 as int64

"no surge": when x > limit then n <= 2
require 95% trip:sum == 0
vary gain: 0.7 to 1.3
fallback n = 2

const limit = 2 * 1.5
# Found by tune.
param gain = 0.2 from 0 to 1
param steps = 3 from 1 to 9
signal mean = integral(smooth(x, steps), -gain, 4)

if x > limit:  # Too full.
    n = 2
else:
    n = gain * (68 - 10 * y) + mean / steps
"""


def test_rules_text_carries_all_that_the_policy_holds():
    policy = tp.from_rules(FULL)
    assert (policy.fallback, policy.step_seconds) == ((2,), 0.5)
    assert policy.provenance.requirements == (*FULL.splitlines()[6:9], "const limit = 2 * 1.5")
    assert str(from_json(to_json(policy))) == FULL
    plain = policy.with_provenance(rule_text=None)
    assert "n = clip(13.6 - 2 * y + " in str(plain)
    again = tp.from_rules(str(plain))
    assert (again, again.provenance.requirements) == (policy, policy.provenance.requirements)


def test_the_constants_of_rules_and_of_requirements_never_clash_in_the_text():
    policy = tp.from_rules(f"{HEAD}const a = 1\nconst b = 2 * a  # Why.\nalways u <= b\nu = a")
    assert "# Why." in str(policy) and tp.from_rules(str(policy)) == policy
    lines = ("always u <= a", "const a = 7")
    again = tp.from_rules(str(policy.with_provenance(requirements=lines)))
    assert (again, again.provenance.requirements) == (policy, lines)


def test_named_numbers_are_not_printed_for_other_rules_or_names():
    policy = tp.from_rules(FULL)
    features = [
        dataclasses.replace(f, name=n) for f, n in zip(policy.schema.features, "yx", strict=True)
    ]
    swapped = dataclasses.replace(policy, schema=policy.schema.renamed(features=features))
    changed = tp.from_rules(with_values(FULL, {"gain": 0.5}))
    changed = changed.with_provenance(rule_text=policy.provenance.rule_text)
    edited = from_json(to_json(policy).replace("gain = 0.2", "gain = 0.9"))
    for other in (swapped, changed, edited):
        assert "param" not in str(other) + to_json(other) and tp.from_rules(str(other)) == other
        with pytest.raises(PolicyError, match="these rules have none"):
            with_settings(other)


@pytest.mark.parametrize(
    "text",
    [
        FULL,
        f"{HEAD}param gain = 0.2 from 0 to 1\nparam steps = 3 from 1 to 9\n"
        "signal s = integral(action / 100, gain, steps)\n"
        "if gain * x > y - steps: u = 100 + 100 * tanh(gain * s)\nelse: u = 30",
    ],
)
def test_settings_act_as_the_rules_with_those_values(text):
    general, parameters = with_settings(tp.from_rules(text))
    assert [feature.name for feature in general.schema.features] == ["x", "y", "gain", "steps"]
    rng = np.random.default_rng(0)
    for _ in range(5):
        values = {p.name: rng.uniform(p.low, p.high) for p in parameters}
        rows = rng.uniform([-5, 1], [5, 4], (20, 2)).tolist()
        expected = run(tp.from_rules(with_values(text, values)), rows)
        assert run(general, [[*row, *values.values()] for row in rows]) == pytest.approx(expected)


@pytest.mark.parametrize("literal", [0.3, 0.7, 0.5])
@pytest.mark.parametrize("relation", ["<", "<=", ">", ">=", "==", "!="])
@pytest.mark.parametrize("form", ["x {} {}", "previous(x) {} {}", "{1} {0} abs(x)"])
def test_a_literal_means_the_float32_that_it_is_compared_with(literal, relation, form):
    condition, head = form.format(relation, literal), "input x as float32\nactions no, yes\n"
    texts = [f"signal s = {condition}\nif s: yes\nelse: no"]
    texts += [f"signal p = previous(x)\nif {condition}: yes\nelse: no"]
    for text in texts:
        policy = tp.from_rules(head + text)
        assert policy.controller().act(np.float32([literal])) == (relation in ("<=", ">=", "=="))
        assert f" {literal}" in str(policy) and "00000" not in str(policy)
        assert tp.from_rules(str(policy)) == policy


@pytest.mark.parametrize(
    ("written", "printed"),
    [
        ("100 + 100 * tanh(0)", "100"),
        ("100 + 100 * tanh(-25)", "0 from sum -25"),
        ("clip(0.3, 0, 200)", "0.3"),
        ("250", "200 from sum 250"),
        ("120 from sum 250", "120"),
        ("300 - x + y", "clip(300 - x + y, 0, 200)"),
    ],
)
def test_an_equation_reads_as_a_person_writes_it(written, printed):
    policy = tp.from_rules(f"{HEAD}u = {written}")
    assert str(policy).endswith(f"\nu = {printed}\n") and tp.from_rules(str(policy)) == policy
    assert "sum" not in format_rules(policy, digits=3)


@pytest.mark.parametrize("rule", ["clip", "tanh"])
def test_any_constant_prints_as_its_value_and_reads_back(rule):
    rng = np.random.default_rng(0)
    policy = random_policy(rng, 8, 2, rule=rule)
    graph = policy.graph
    biases = rng.normal(0, 5, graph.leaf_biases.shape)
    policy = policy.with_graph(graph.with_leaf_coefficients(0 * graph.leaf_weights, biases))
    printed = {float(value) for value in re.findall(r" = (\S+?)f?\s", str(policy))}
    for value in policy.act_batch(rng.normal(size=(20, 2))).ravel():
        assert min(abs(value - one) for one in printed) < 1e-6
    assert tp.from_rules(str(policy)) == policy


NOT_LINEAR = {
    "x * y": lambda x, y, past: x * y,
    "x / (y + 1)": lambda x, y, past: x / (y + 1),
    "sqrt(abs(x))": lambda x, y, past: math.sqrt(abs(x)),
    "3 * abs(x) + max(x, y)": lambda x, y, past: 3 * abs(x) + max(x, y),
    "y * tanh(x)": lambda x, y, past: y * math.tanh(x),
    "delay(x, 2) - x": lambda x, y, past: past[max(len(past) - 3, 0)] - x,
}


@pytest.mark.parametrize("text", NOT_LINEAR)
def test_a_rule_takes_what_a_signal_takes(text):
    rows = np.random.default_rng(0).uniform([-5, 1], [5, 4], (30, 2)).tolist()
    xs = [x for x, _ in rows]
    values = [NOT_LINEAR[text](x, y, xs[: k + 1]) for k, (x, y) in enumerate(rows)]
    cut = round(float(np.mean(values)), 2)
    policy = tp.from_rules(
        f"{HEAD}if {text} > {cut}: u = clip(50 + {text}, 0, 200)\nelse: u = 100 + {text}"
    )
    expected = [value + (50 if value > cut else 100) for value in values]
    for one in (
        policy,
        from_json(to_json(policy)),
        tp.from_rules(format_rules(policy, header=True)),
    ):
        assert run(one, rows) == pytest.approx(expected)


def test_a_rule_reads_the_last_action_but_no_excluded_feature():
    assert run(tp.from_rules(f"{HEAD}u = previous(u) + y"), [[0, 1], [0, 2], [0, 4]]) == [1, 3, 7]
    with pytest.raises(InputError, match="not known until the rules have decided"):
        tp.from_rules(f"{HEAD}u = u + y")
    with pytest.raises(InputError, match="column 13: 'x' is excluded"):
        tp.from_rules("input x excluded\ninput y\noutput u\nu = y * y + x * y")
    with pytest.raises(InputError, match="linear in the action"):
        tp.check(tp.from_rules(f"{HEAD}u = y"), then="u * x < 100")


def test_a_param_may_stand_in_a_part_of_a_rule_that_is_not_linear():
    policy = tp.from_rules(f"{HEAD}param k = 4 from 1 to 9\nu = sqrt(k * y)")
    again = tp.from_rules(format_rules(from_json(to_json(policy)), header=True))
    assert again.rule_text == policy.rule_text and run(again, [[0, 4]]) == [4]
    assert run(with_settings(policy)[0], [[0, 4, 9]]) == [6]


def test_a_rule_may_have_thousands_of_terms_but_no_part_that_is_too_long_for_a_signal():
    total = " + ".join(["0.001 * y"] * 3000)
    policy = tp.from_rules(f"{HEAD}if {total} > 4: u = {total} + x * y\nelse: u = 0")
    assert run(policy, [[1, 1], [1, 2]]) == pytest.approx([0, 8])
    with pytest.raises(InputError, match=r"line 4, .*too long"):
        tp.from_rules(f"{HEAD}u = abs({total})")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("(x == 0.3) * gear", [1, 0, 2]),
        ("previous(x not in (0.3, 1))", [0, 0, 1]),
        ("x * (gear >= 2) + (gear is 5)", [0.3, 0, 1.3]),
        ("clip(clip(x, 0, 0.1) + abs(gear), -9, 9)", [1.1, 0.1, 2.1]),
    ],
)
def test_a_part_of_a_rule_means_what_the_declared_signal_does(text, expected):
    head = "input x as float32\ninput gear as category (1, 2, 5)\noutput u from -9 to 9\n"
    rows = np.float32([[0.3, 1], [0.5, 0], [0.3, 2]])
    for rules in (f"u = {text}", f"signal s = {text}\nu = s"):
        assert run(tp.from_rules(head + rules), rows) == pytest.approx(expected)


def test_a_part_without_a_comparison_is_not_taken_for_a_feature():
    with pytest.raises(InputError, match="such as > 0, but found ':'"):
        tp.from_rules(f"{HEAD}if change(x): u = 1\nelse: u = 0")
