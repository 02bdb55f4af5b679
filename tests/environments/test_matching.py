"""A policy meets an environment by its names and keys, whatever their order."""

import itertools
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from sklearn.tree import DecisionTreeClassifier

import treepolicy as tp
from tests.tasks import Paid, Spaces
from tests.walk import WALK, Walk, homing_policy
from treepolicy.errors import PolicyError, TreePolicyError

POLE = ["cart_position", "cart_velocity", "pole_angle", "pole_angular_velocity"]
BALANCE = "if pole_angle + 0.3 * pole_angular_velocity > 0: push_right\nelse: push_left"
STATES = np.random.default_rng(0).uniform(-0.2, 0.2, (50, 4))
PUSHES = (STATES[:, 2] + 0.3 * STATES[:, 3] > 0).astype(int).tolist()


def balancing(names, actions="push_left, push_right"):
    return tp.from_rules("".join(f"input {n}\n" for n in names) + f"actions {actions}\n{BALANCE}")


@pytest.mark.parametrize("actions", ["push_left, push_right", "push_right, push_left"])
def test_features_and_choices_in_any_order_or_only_some(actions):
    for names in [*list(itertools.permutations(POLE))[::5], POLE[:1:-1]]:
        assert (
            tp.load(balancing(names, actions), "CartPole-v1").act_batch(STATES).tolist() == PUSHES
        )


def test_each_policy_of_a_comparison_is_matched_also_under_a_description():
    players = {"same": balancing(POLE), "other": balancing(POLE[::-1], "push_right, push_left")}
    renaming = {"features": list("xvaw"), "actions": ["l", "r"]}
    for describe in (None, renaming):
        options = {"describe": describe, "max_episode_steps": 60, "episodes": 2, "quiet": True}
        both = tp.evaluate(players, "CartPole-v1", **options)
        assert both["same"].returns.tolist() == both["other"].returns.tolist() == [60, 60]


def test_a_description_that_swaps_names_changes_no_action():
    swapped = tp.load(balancing(POLE), "CartPole-v1", describe={"features": POLE[::-1]})
    assert swapped.act_batch(STATES).tolist() == PUSHES


def test_what_cannot_be_matched_is_refused_and_other_names_go_by_place():
    with pytest.raises(PolicyError, match=r"pole_angle.* in other places"):
        tp.load(balancing([*POLE[2:], "a", "b"]), "CartPole-v1")
    assert (
        tp.load(balancing(["a", "b", *POLE[2:]]), "CartPole-v1").act_batch(STATES).tolist()
        == PUSHES
    )
    numbered = tp.from_rules("if obs_1 > 0: 1\nelse: 0", Spaces(spaces.Box(-1, 1, (2,))))
    with pytest.raises(PolicyError, match="reads 2 features"):
        tp.load(numbered, Spaces(spaces.Box(-1, 1, (3,))))


def test_signals_follow_their_features():
    rules = "input time\ninput position\nactions left, right\nsignal ahead = position - 2 * time\n"
    policy = tp.load(tp.from_rules(rules + "if ahead > 0: left\nelse: right"), Walk)
    assert policy.act_batch([[3, 1], [1, 3]]).tolist() == [0, 1]


def test_the_numbers_of_a_box_match_by_name_with_their_bounds_and_fallback():
    def plant(names, low, high):
        env = Paid(spaces.Box(np.float32(low), np.float32(high)))
        env.metadata = env.metadata | {"action_names": names}
        return env

    policy = tp.from_rules("fan = 9\npump = 0.5", plant(["fan", "pump"], [0, -1], [5, 1]))
    other = plant(["pump", "fan"], [-1, 0], [1, 5])
    moved = tp.load(policy.with_fallback(np.float32([4, -1])), other)
    assert moved.act(other.reset(seed=0)[0]).tolist() == [0.5, 5] and moved.fallback == (-1, 4)


@pytest.mark.parametrize("names", [None, ["a", "b", "c"]])
def test_dicts_match_by_key(names):
    def car(order):
        actions = {"gas": spaces.Box(0, 1, (1,)), "brake": spaces.Box(0, 1, (1,))}
        actions["gear"] = spaces.Discrete(3)
        seen = {"speed": spaces.Box(0, 9, (1,)), "gap": spaces.Box(0, 9, (1,))}
        return Spaces(*(spaces.Dict(list(parts.items())[::order]) for parts in (seen, actions)))

    policy = tp.from_rules("gas = 0.125 * gap\nbrake = 0.0625 * speed\ngear = 2", car(1))
    if names:
        policy = tp.load(policy, describe={"actions": names, "features": ["v", "d"]})
    moved = tp.load(policy, car(-1))
    action = moved.act({"speed": [4], "gap": [6]})
    assert {key: np.ravel(a)[0] for key, a in action.items()} == {
        "gas": 0.75,
        "brake": 0.25,
        "gear": 2,
    }
    assert [part.key for part in moved.schema.actions.parts] == ["gear", "brake", "gas"]


@pytest.mark.filterwarnings("ignore:.*precision lowered")
def test_a_policy_is_not_compared_without_its_wrappers():
    flipped = gym.wrappers.RescaleAction, {"min_action": 0.0, "max_action": 1.0}
    players = {
        "plain": tp.from_rules("torque = 0", "Pendulum-v1"),
        "wrapped": tp.from_rules("scaled_torque = 0.5", "Pendulum-v1", env_wrapper=dict([flipped])),
    }
    with pytest.raises(PolicyError, match=r"'wrapped' was made with .*RescaleAction"):
        tp.evaluate(players, episodes=1, quiet=True)


class Remote(Walk):
    def __init__(self, api_token):
        super().__init__()
        assert api_token == "made-up-123"


def test_a_secret_is_not_stored_and_is_asked_for_again():
    env, given = f"{__file__}:Remote", {"api_token": "made-up-123"}
    options = {"episodes": 1, "seed": 4, "quiet": True}
    result = tp.evaluate(homing_policy(), env, env_kwargs=given, out="policy.json", **options)
    written = Path("policy.json").read_text() + str(result) + str(result.to_dict())
    assert "made-up-123" not in written and str(Path(__file__).parent) not in written
    with pytest.raises(TreePolicyError, match="--env-kwargs api_token:VALUE"):
        tp.evaluate("policy.json", env, **options)
    assert tp.evaluate("policy.json", env, env_kwargs=given, **options).mean == -6


def test_a_scikit_tree_is_a_policy_for_every_verb():
    x = np.random.default_rng(0).uniform(-5, 5, (200, 2))
    tree = DecisionTreeClassifier(max_depth=3, random_state=0).fit(x, (x[:, 0] < 0.5) * 1)
    assert tp.load(tree).act_batch(x).tolist() == tree.predict(x).tolist()
    assert tp.load(tree, WALK).schema.column_names == ["position", "time"]
    assert tp.evaluate(tree, WALK, episodes=1, seed=4, quiet=True).mean == -6
    assert tp.check(tree, env=WALK, when="position > 1", then="action == left")
    assert "position" in Path(tp.export(tree, "tree.py", env=WALK)).read_text()
    assert (
        tp.simplify(tree, env=WALK, n_timesteps=2_000, workers=1, quiet=True).policy.n_splits <= 1
    )


@pytest.mark.slow
def test_a_saved_dtsemnet_model_is_a_policy():
    from stable_baselines3 import PPO

    import treepolicy.sb3  # noqa: F401

    model = PPO("DTSemNetPolicy", "CartPole-v1", seed=0, policy_kwargs={"depth": 2})
    model.save("model.zip")
    expected = model.predict(STATES, deterministic=True)[0].tolist()
    assert tp.load("model.zip").act_batch(STATES).tolist() == expected
    assert tp.load("model.zip", "CartPole-v1").schema.column_names == POLE
    assert "pole_angle" in Path(tp.export("model.zip", "tree.py", env="CartPole-v1")).read_text()
    assert tp.check("model.zip", then="action == 0 or action == 1")
    options = {"env": "CartPole-v1", "quiet": True}
    assert tp.simplify("model.zip", n_timesteps=3_000, workers=1, **options).policy.n_splits <= 3


def test_a_header_without_a_shape_plays_on_a_stack():
    policy = balancing([*(f"{name}[-1]" for name in POLE), *POLE])
    options = {"frame_stack": 2, "max_episode_steps": 60, "episodes": 2, "quiet": True}
    assert tp.evaluate(policy, "CartPole-v1", **options).returns.tolist() == [60, 60]
