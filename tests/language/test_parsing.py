import itertools
import re
from pathlib import Path

import numpy as np
import pytest

import treepolicy as tp
from tests.policies import random_policy
from treepolicy.errors import TreePolicyError

INPUTS = """\
input x
input y
input door as flag
input mode as category (off, eco, full) starting at 1
input spare excluded
"""
DISCRETE = INPUTS + "actions no, yes\n"
CONTINUOUS = INPUTS + "output power from -2 to 2\n"
RULES = """\
if pole_angle + 0.5 * pole_angular_velocity > -0.01:
    if cart_position <= 2:
        action = push_right
    else:
        action = push_left
else:
    action = push_left
"""
GRID = list(itertools.product([-2, -1, 0, 0.5, 1, 3], [-1, 0, 1, 2], [0, 1], [1, 2, 3], [0]))


@pytest.mark.parametrize(
    "condition",
    [
        "x > 1", "x >= 1", "x < 1", "x <= 1", "x == 1", "x != y", "-x + 1 > 2 * (y - 3) / 4",
        "x + x - y * 2 >= - -1", "-1 < x <= 1", "abs(x - y) > 1", "2 * abs(x) + abs(y) <= 3",
        "1 > abs(x) - abs(y)", "door", "not door", "not not door and x > 0 or y > 1",
        "not (x > 0 or y > 0) and door", "door == 0", "door != False", "x + door > 1", "mode == 2",
        "mode != eco", "mode is not off", "mode in (off, 3)", "mode not in (eco,)", "mode >= 2",
        "x + 2 * (mode is full) > 2", "True", "1 > 2 or x > .5e0", "x in (1, 3)",
        "y not in (0, 4 / 2)",
        "max(x, y, 0.5) > 0.5", "min(x, 2 * y) >= abs(y) - 1", "abs(abs(x) - 2) < max(y, 1)",
        "x + 2 * (mode is not eco) > 2", "2 == mode", "x > max(-1, 0) + (2 > 1)",
    ],
)  # fmt: skip
def test_a_condition_means_what_it_does_in_python(condition):
    policy = tp.from_rules(f"{DISCRETE}if {condition}: yes\nelse: no")
    labels = {"off": 1, "eco": 2, "full": 3}
    rows = (dict(zip(["x", "y", "door", "mode"], row, strict=False)) for row in GRID)
    assert policy.act_batch(GRID).tolist() == [bool(eval(condition, labels | r)) for r in rows]
    assert tp.from_rules(str(policy)) == policy


@pytest.mark.parametrize(
    ("equation", "expected"),
    [
        ("power = 3 * (x - 1) + y", lambda x, y: np.clip(3 * (x - 1) + y, -2, 2)),
        ("action = clip(x / 2, -2, 2)", lambda x, y: np.clip(x / 2, -2, 2)),
        ("return tanh(x -\n y) * 2", lambda x, y: 2 * np.tanh(x - y)),
    ],
)
def test_equations_and_their_output_rules(equation, expected):
    actions = tp.from_rules(CONTINUOUS + equation).act_batch(GRID)
    np.testing.assert_allclose(actions[:, 0], expected(*np.transpose(GRID)[:2]), atol=1e-15)


def test_rules_from_nothing_take_the_environment_and_record_it():
    policy = tp.from_rules(RULES, "CartPole-v1", max_episode_steps=50)
    assert (policy.provenance.env, policy.provenance.max_episode_steps) == ("CartPole-v1", 50)
    assert [policy.act([x, 0, 0.1, 0]) for x in (2, 2.1)] == [1, 0]
    assert (
        tp.from_rules(str(policy)) == tp.from_rules('environment "CartPole-v1"\n' + RULES) == policy
    )
    with pytest.raises(TreePolicyError, match="pass --env"):
        tp.from_rules(RULES)


@pytest.mark.parametrize(
    "saved",
    [
        RULES.replace("\n", "\r\n").encode("utf-8-sig"),
        RULES.replace("\n", "\r").encode(),
        RULES.encode("utf-16"),
        RULES.replace("    ", "\t", 2).encode(),
        RULES.replace("\n", "  # à (droite\n\n").encode(),
        RULES.replace(" ", "\xa0").replace("-", "−").replace("<=", "≤").replace("*", "×").encode(),
        RULES.replace("push_left", "“push_left”").replace("if", "IF").rstrip().encode(),
        RULES.replace(" + ", "\n  + ").replace("action =", "return").encode(),
    ],
)
def test_a_file_as_people_save_it(saved):
    Path("rules.txt").write_bytes(saved)
    assert tp.load("rules.txt", "CartPole-v1") == tp.from_rules(RULES, "CartPole-v1")


def test_names_that_look_the_same_are_the_same():
    header = 'input "room air"\nactions warten, kühlen\n'
    policy = tp.from_rules(header + 'if "room\xa0air" > 4: ku\u0308hlen\nelse: warten')
    assert (policy.act([5]), policy.act([3])) == (1, 0)


@pytest.mark.parametrize(
    ("rules", "place", "message"),
    [
        ("if dor: yes\nelse: no", (1, 4), "no feature 'dor'. Did you mean 'door'?"),
        ("if door: yess\nelse: no", (1, 10), "no action 'yess'. Did you mean 'yes'?"),
        ("if mode is ecco: yes\nelse: no", (1, 12), "Did you mean 'eco'?"),
        ("if x > 0: yes", (1, 1), "needs an 'else'"),
        ("if x > 0\n  yes\nelse: no", (1, 9), "expected ':'"),
        ("if x > 0,5: yes\nelse: no", (1, 9), "decimal point"),
        ("if 2x > 0: yes\nelse: no", (1, 5), "To multiply, write *"),
        ("if x = 0: yes\nelse: no", (1, 6), "write =="),
        ("if x: yes\nelse: no", (1, 5), "expected a comparison"),
        ("if x > action: yes\nelse: no", (1, 4), "previous"),
        ("if x / 0 > 0: yes\nelse: no", (1, 6), "divides by zero"),
        ("if 1e200 * 1e200 * x > 0: yes\nelse: no", (1, 4), "too large"),
        ("if mode == 7: yes\nelse: no", (1, 12), "no 'mode' called '7'"),
        ("if x + mode is 2 > 0: yes\nelse: no", (1, 13), "put brackets"),
        ("if " + "abs(x - 1) + " * 9 + "y > 0: yes\nelse: no", (1, 123), "too many"),
        ("if x > 5%: yes\nelse: no", (1, 9), "no unit"),
        ("if (x > 1) + y > 0: yes\nelse: no", (1, 4), "where a number is needed"),
        ("if (x > 0: yes\nelse: no", (1, 4), "never closed"),
        ("if spare > 0: yes\nelse: no", (1, 4), "excluded"),
        ("if __import__('os') > 0: yes\nelse: no", (1, 4), "no function '__import__'"),
        ("if " + "(" * 500 + "door" + ")" * 500 + ": yes\nelse: no", (1, 44), "nest at most"),
        ("if door:\nyes\nelse: no", (1, 9), "indented"),
        ("if door:\n    yes\n  else: no", (3, 3), "lines up with no open 'if'"),
        ("yes\nno", (2, 1), "already decided"),
        ("follow block B", (1, 14), "no block 'B'"),
        ("yes\nblock B: no", (2, 7), "no rule follows this block"),
        ("follow A\nblock A: follow B\nblock B: follow A", (2, 7), "A -> B -> A"),
        ("actions a, b\nyes", (1, 1), "already a line"),
        ("input z from 2 to 1\nyes", (1, 1), "lower bound is above"),
        ("input z as category 0 to 99999999999\nyes", (1, 21), "categories"),
        ("power = clip(x, -1, 1)", (1, 9), "clip(..., -2, 2)"),
        ("power = tanh(x)", (1, 9), ": 2 * tanh(...)"),
        ("power = x + clip(y, 0, 1)", (1, 9), "one sum"),
        ("if door: power = 2 * tanh(x)\nelse: power = y", (2, 15), "every equation"),
        ("power = 1\npower = 2", (2, 1), "already set"),
        ("power = 0,5", (1, 10), "decimal point"),
        ("output fan from 1 to 0\noutput lid\npower = 1", (1, 1), "lower bound is above"),
        ("output fan from 0 to 1 unclipped\npower = 1", (1, 1), "differ in their rule"),
        ("output fan as float32\npower = 1", (1, 1), "differ in their dtype"),
        ("output fan from 0 to 1\npower = 1", (2, 1), "also needs an equation for fan"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_mistake_is_named_with_its_place(rules, place, message):
    header = CONTINUOUS if "power" in rules else DISCRETE
    with pytest.raises(TreePolicyError, match=re.escape(message)) as error:
        tp.from_rules(header + rules)
    assert f"line {place[0] + 6}, column {place[1]}:" in str(error.value)


def mutated(rng, text):
    pieces = re.findall(r"\w+|\s+|.", text)
    spare = [*pieces, *"()\"'{}:,=-*/\\#\0\t\n", "1e999", "1e308", 'e"\\', "abs(", "not ", " is "]
    for _ in range(rng.integers(1, 4)):
        at = rng.integers(len(pieces))
        pieces[at : at + rng.integers(3)] = [spare[rng.integers(len(spare))]] * rng.integers(2)
    return "".join(pieces)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
def test_damaged_text_is_refused_or_gives_a_policy_that_round_trips(seed):
    rng = np.random.default_rng(seed)
    texts = [
        str(
            random_policy(rng, 4, 2, 2, rule=[None, "clip", "tanh", "identity"][seed], shared=True)
        ),
        DISCRETE + "if abs(x) < 1 and mode in (eco, 3): yes\nelif door is true: no\nelse: yes",
    ]
    outcomes = set()
    for turn in range(400):
        try:
            policy = tp.from_rules(mutated(rng, texts[turn % 2]))
        except TreePolicyError as error:
            assert re.match(r"The rules(, line \d+, column \d+: |: no header)", str(error))
            outcomes.add("refused")
        else:
            assert tp.from_rules(str(policy)) == policy
            outcomes.add("read")
    assert outcomes == {"refused", "read"}
