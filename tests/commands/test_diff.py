import json
from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Box

import treepolicy as tp
from tests.policies import random_policy
from tests.views.plants import ROOM_RULES, Dial, Gated, Room, gated_policy, room_policy
from tests.walk import WALK, Noise, Walk, homing_policy
from treepolicy.errors import InputError, PolicyError
from treepolicy.policy import ClassLeaves, Graph, TreePolicy
from treepolicy.verification.proofs import rule_changes as module
from treepolicy.verification.proofs.rule_changes import rule_changes

HOMING = "if position > 0: left\nelse: right"


def changes(before, after, env=Walk):
    found = rule_changes(tp.from_rules(before, env), tp.from_rules(after, env))
    return [(one.kind, one.after or one.before, *map(str, one.numbers)) for one in found]


@pytest.mark.parametrize(
    ("after", "expected"),
    [
        ("if position <= 0: right\nelse: left", []),
        ("if position >= 0: left\nelse: right", [("changed", "position >= 0")]),
        (
            "if position - 2 * time > 1: left\nelse: right",
            [
                (
                    "changed",
                    "position - 2 * time > 1",
                    "threshold: 0 -> 1",
                    "weight of time: 0 -> -2",
                )
            ],
        ),
        ("if position > 0: right\nelse: left", [("changed", "right"), ("changed", "left")]),
        (f"if position > 9: right\nel{HOMING}", [("added", "if position > 9: right")]),
        (
            f"if time > 5 and position < -3: left\nel{HOMING}",
            [
                ("added", "if time > 5: ask whether position < -3"),
                ("added", "if position < -3: left, else: ask whether position > 0"),
            ],
        ),
        ("left", [("removed", "if position <= 0: right")]),
    ],
)
def test_an_edit_is_told_as_it_was_made(after, expected):
    assert changes(HOMING, after) == expected


def test_a_number_that_barely_moved_shows_the_digits_that_differ():
    (change,) = changes("if time > 1: left\nelse: right", "if time > 1.00000001: left\nelse: right")
    assert change[2:] == ("threshold: 1 -> 1.00000001",)


@pytest.mark.slow
@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("rule", [None, "clip"])
def test_random_edits_are_found_and_nothing_else(shared, rule):
    rng = np.random.default_rng(0)
    for _ in range(8):
        policy = random_policy(rng, 12, rule=rule, shared=shared)
        graph, split = policy.graph, int(rng.integers(policy.n_splits))
        thresholds = graph.thresholds + 0.125 * (np.arange(graph.n_splits) == split)
        (moved,) = rule_changes(policy, policy.with_graph(graph.replace(thresholds=thresholds)))
        (number,) = moved.numbers
        assert (abs(number.before), abs(number.after)) == (
            abs(graph.thresholds[split]),
            abs(thresholds[split]),
        )

        pruned = policy.with_graph(graph.redirect({split: int(graph.children[split, 0])}))
        gone, come = rule_changes(policy, pruned), rule_changes(pruned, policy)
        assert gone and come
        if not shared:
            count = policy.n_splits - pruned.n_splits
            assert [one.kind for one in gone + come] == ["removed"] * count + ["added"] * count


def test_graphs_too_big_to_align_say_so(monkeypatch):
    monkeypatch.setattr(module, "MAX_PAIRS", 2)
    policy = homing_policy()
    result = tp.diff(policy, policy.with_graph(policy.graph.replace(thresholds=[1])))
    assert result.to_dict()["rules"] is None and "too many to compare" in str(result)


@pytest.mark.slow
def test_the_command_gives_states_returns_and_claims(cli):
    kept = '"home": when position > 0.5 then action is left'
    homing_policy().with_provenance(requirements=(kept, "require mean return > -9")).save("a.json")
    Path("b.txt").write_text("# <b>later</b>\nif position > 1: left\nelse: right")
    Path("claims.txt").write_text("when position < 1 then action is right\nalways action is left")
    command = ("diff", "a.json", "b.txt", "--env", WALK, "--claims", "claims.txt", "--episodes", 5)
    code, out, _ = cli(*command, "--json")
    facts = json.loads(out)
    assert code == 1 and (facts["before"]["name"], facts["after"]["name"]) == ("a.json", "b.txt")
    assert facts["rules"][0]["numbers"] == [{"name": "threshold", "before": 0, "after": 1}]
    # They differ at position 1. From 0 to 4, A stands there 2, 2, 2, 1 and 1 times, and so does B.
    found = facts["disagreement"]
    assert (found["states"], found["share"], found["tolerance"]) == (40, 16 / 40, None)
    # A earns -2, -2, -2, -4 and -6, and B -6, -6, -6, -6 and -8.
    assert facts["differences"][0]["mean"] == pytest.approx(-3.2)
    assert found["example"] == {
        "signals": {},
        "allowed": None,
        **{"visited_by": "a.json", "seed": 50_000, "step": 1, "before": 0, "after": 1},
        "observation": {"position": 1, "time": 1},
    }
    assert [claim["change"] for claim in facts["claims"]] == ["gained", "broken in both", "lost"]

    text = cli(*command)[1]
    assert "16 of the 40 states" in text and f"- lost: {kept}" in text
    assert "-3.2 (95% interval -4.6 to -1.8)" in text and "# <b>later</b>" in text
    assert "<b>" not in tp.diff("a.json", "b.txt", WALK, episodes=1)._repr_html_()


def test_continuous_actions_disagree_beyond_a_share_of_their_range():
    env = Noise()
    env.action_space = Box(-1, 1, (1,), np.float64)
    describe = {"features": list("abcdefghi"), "actions": ["u"]}
    before, after = (tp.from_rules(f"u = {w} * a", env, describe=describe) for w in (0.1, 0.12))
    result = tp.diff(before, after, env, episodes=2)
    seen = np.abs(result.comparison[0].steps()["a"])
    # The gap is 0.02 a, and 1% of the range is 0.02.
    assert 0 < result.disagreement.share == np.mean(seen > 1) < 1
    assert abs(result.disagreement.example.observation["a"]) == seen.max()
    assert str(result.rules[0].numbers[0]) == "weight of a: 0.1 -> 0.12"


def test_a_state_and_its_digits_are_the_same_observation():
    after = tp.from_rules("if row > 0.5: right\nelse: down", "FrozenLake-v1")
    graph = Graph([np.arange(16) >= 4], [0.5], [[1, 2]], ClassLeaves([1, 2]))
    result = tp.diff(TreePolicy(graph, after.schema.undecoded), after, episodes=5)
    assert result.disagreement.states > 10 and result.disagreement.share == 0
    assert {rule.kind for rule in result.rules} == {"added", "removed"}


def test_without_an_environment_nothing_is_played_and_it_says_so():
    result = tp.diff(homing_policy(), homing_policy())
    assert "No rule changed" in str(result) and "Nothing was played" in str(result)
    assert result.to_dict()["disagreement"] is None


def test_a_claim_in_other_names_is_neither_gained_nor_lost():
    before = homing_policy().with_provenance(
        requirements=("when position > 1 then action is left",)
    )
    after = tp.load(homing_policy(), describe={"features": ["x", "t"]})
    assert [claim.change for claim in tp.diff(before, after).claims] == ["unknown"]


def test_two_recorded_environments_are_pointed_out():
    before = tp.load("CartPole-v1").with_provenance(env_kwargs={"sutton_barto_reward": True})
    with pytest.warns(UserWarning, match="Both play in that of before"):
        tp.diff(before, tp.load("CartPole-v1"), episodes=1, max_episode_steps=2)


def test_mistakes_are_named():
    with pytest.raises(InputError, match="'random' has no rules"):
        tp.diff(homing_policy(), "random")
    with pytest.raises(PolicyError, match="does not fit"):
        tp.diff(homing_policy(), random_policy(np.random.default_rng(0)))
    with pytest.raises(InputError, match="--metric needs episodes"):
        tp.diff(homing_policy(), homing_policy(), metrics="position:max")


def test_under_a_mask_only_the_actions_taken_can_disagree():
    result = tp.diff(gated_policy("left"), gated_policy("right"), Gated, episodes=1, quiet=True)
    assert result.disagreement.share == 0.5
    assert result.disagreement.example.allowed == ["left", "right"]


def test_a_signal_that_changed_is_told_and_each_policy_reads_its_own():
    edited = ROOM_RULES.replace("change(warmth)", "change(damp)")
    old, new = room_policy(), room_policy(edited)
    result = tp.diff(old, new, Room(length=7), episodes=1, seed=0, quiet=True)
    assert result.to_dict()["signals"] == [
        {"name": "rise", "before": "change(warmth)", "after": "change(damp)"}
    ]
    # The warmth goes 0 1 2 3 2 1 0, and the damp 0 1 2 3 0 1 2: they part at the last two steps.
    found = result.disagreement
    assert (found.share, found.example.step) == (pytest.approx(2 / 7), 6)
    assert found.example.signals == {"rise": 1, "heating": 0}
    assert "~ was rise = change(warmth)" in repr(result)
    assert "was heater = on, vent = 0\n      now heater = on, vent = 0.5" in repr(result)


def test_only_a_claim_that_held_and_is_no_longer_shown_fails_the_gate():
    claimed = ("when position > 0.5 then action is left",)
    kept = homing_policy().with_provenance(requirements=claimed)
    broken = kept.with_graph(kept.graph.replace(thresholds=[1]))
    renamed = tp.load(homing_policy(), describe={"features": ["x", "t"]})
    pairs = [(kept, kept), (broken, kept), (broken, broken), (kept, broken), (kept, renamed)]
    assert [tp.diff(*pair).exit_code for pair in pairs] == [0, 0, 0, 1, 3]


def test_a_claim_is_lost_although_its_constant_was_loosened_with_the_rules():
    text = "input x\noutput u from 0 to 9\nconst top = {}\nalways u <= top\nu = {}"
    result = tp.diff(tp.from_rules(text.format(5, 4)), tp.from_rules(text.format(7, 6)))
    assert ([claim.change for claim in result.claims], result.exit_code) == (["lost"], 1)


def test_states_are_counted_over_every_scenario():
    # They differ only beyond 2, which the scenario with the better returns alone reaches.
    rules = "if a > 2: u = {}\nelif a > -1 and a < 1 and b > -1 and b < 1: u = 20\nelse: u = 0"
    before, after = (tp.from_rules(rules.format(u), Dial) for u in (1, 2))
    before = before.with_provenance(requirements=("vary gain: 1, 4",))
    result = tp.diff(before, after, Dial, episodes=2)
    far = result.comparison[0].scenarios["gain 4"].steps()["a"] > 2
    assert result.disagreement.share == far.mean() / 2 > 0
    assert result.to_dict()["disagreement"]["example"]["scenario"] == "gain 4"
    assert "with gain 4:" in repr(result)


def test_another_fallback_is_a_change_and_shows_in_the_faulty_steps():
    before, after = (tp.from_rules("u = a", Dial).with_fallback([u]) for u in (0, 5))
    result = tp.diff(before, after, Dial, episodes=3, vary="sensor a fault: lost")
    assert (result.rules[0].before, result.rules[0].after) == ("fallback u = 0", "fallback u = 5")
    assert result.disagreement.share == result.comparison[0].steps()["a"].isna().mean() > 0
    assert json.dumps(result.to_dict(), allow_nan=False)


@pytest.mark.parametrize(
    "lines",
    [
        "Const top = 4.5\nvary gain: 1, top",
        "VARY gain: 1, 4.5",
        "strong: vary gain: 1, 4.5",
    ],
)
def test_recorded_scenarios_are_played_however_their_lines_start(lines):
    before, after = tp.from_rules(f"{lines}\nu = a", Dial), tp.from_rules("u = 0", Dial)
    played = tp.diff(before, after, Dial, episodes=1).comparison[0]
    assert list(played.scenarios) == ["gain 1", "gain 4.5"]


def test_two_policies_may_give_one_constant_different_values():
    rules = "const top = {}\nvary gain: top\nu = a"
    before, after = (tp.from_rules(rules.format(top), Dial) for top in (1.5, 4.5))
    played = tp.diff(before, after, Dial, episodes=1).comparison[0]
    assert list(played.scenarios) == ["gain 1.5", "gain 4.5"]
