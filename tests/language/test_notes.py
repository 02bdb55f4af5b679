import dataclasses

import numpy as np
import pytest

import treepolicy as tp
from tests.policies import AWKWARD_NAMES, random_policy
from treepolicy.policy.printing import format_rules
from treepolicy.verification.proofs.cleaning import clean

HEADER = "input x\ninput y\nactions off, on\n"
COMMENTED = """\
# Too hot.
#
#   Ask the maker.
if x > 58 or y > 9:
    action = off
# Cheap.
elif y < 0.5:
    # Charge.
    action = on
else:
    action = off
"""


def test_comments_are_written_back_above_their_rules():
    policy = tp.from_rules(HEADER + COMMENTED)
    assert format_rules(policy, header=False) == COMMENTED
    policy.save("policy.json")
    assert tp.from_rules(str(tp.load("policy.json"))).notes == policy.notes


def test_comments_beside_a_rule_an_else_a_follow_or_a_block_are_kept():
    text = (
        "# About the header.\ninput x  # Metres.\ninput y\nactions off, on\n"
        "if x > 1: off  # a\nelif x > 0:\n  follow A // b\nelse:  # c\n  on  # d\n"
        "# e\nblock A:\n  if (y > 0  # f\n      and y < 1): on\n  else: off"
    )
    assert tp.from_rules(text).notes == {0: "a", 1: "b", 2: "e\nf", 3: "e\nf", 7: "c\nd"}


def test_a_heading_above_a_blank_line_is_no_note():
    policy = tp.from_rules("# Licence.\n\n# Lean.\nif pole_angle > 0: 1\nelse: 0", "CartPole-v1")
    assert policy.notes == {0: "Lean."}


@pytest.mark.slow
@pytest.mark.parametrize("rule", [None, "clip"])
def test_any_notes_round_trip(rule):
    rng = np.random.default_rng(0)
    for turn in range(30):
        policy = random_policy(rng, rule=rule, shared=turn % 2)
        nodes = rng.choice(policy.graph.n_nodes, size=policy.graph.n_nodes // 2).tolist()
        notes = {node: rng.choice([*AWKWARD_NAMES, "one\nelse: # two"]).item() for node in nodes}
        again = tp.from_rules(str(dataclasses.replace(policy, notes=notes)))
        assert again == policy and again.notes == notes


def test_a_note_never_leaves_its_comment():
    policy = tp.from_rules(HEADER + COMMENTED)
    text = str(dataclasses.replace(policy, notes={0: "a\rif x:\u2028b\x1b[2J\0\\"}))
    assert tp.from_rules(text) == policy and text.replace("\n", "").isprintable()


def test_cleaning_keeps_the_notes_that_still_hold():
    text = "# Hot.\nif x > 2:\n  off # Stop.\n# Never.\nelif x > 3: on\n# Low.\nelif y > 0: off\n"
    cleaned = clean(tp.from_rules(HEADER + text + "else:\n  on # Go."))
    assert sorted(cleaned.notes.values()) == ["Go.", "Hot.", "Low."]


def test_a_shared_constant_is_written_again_and_not_as_a_block():
    text = "input x\noutput u\nif x > 2: u = 0\nelif x > 1: u = x\nelif x > 0: u = 1\nelse: u = 0"
    policy = clean(tp.from_rules(text))
    assert "block" not in str(policy) and tp.from_rules(str(policy)) == policy
