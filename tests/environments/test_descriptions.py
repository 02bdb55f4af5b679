import re

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import treepolicy as tp
from tests.exporters.programs import import_source
from tests.tasks import Spaces
from treepolicy.environments.loading import load_task
from treepolicy.errors import InputError, UnsupportedError
from treepolicy.exporters.code import to_python
from treepolicy.policy.storage import from_json, to_json


def test_an_integer_box_gives_whole_numbers_that_learners_see_as_numbers():
    policy = tp.from_rules(
        "if obs_0 > 3: action_1\nelse: action_0", Spaces(spaces.Box(0, 9, (2,), np.int32))
    )
    assert [(f.kind, f.bounds) for f in policy.schema.features] == [("integer", (0, 9))] * 2
    assert not any(column.is_binary for column in policy.schema.columns)
    assert "input obs_0 as integer from 0 to 9" in str(policy)
    assert tp.from_rules(str(policy)) == from_json(to_json(policy)) == policy


def test_a_description_declares_a_whole_number():
    total, _, ace = load_task("Blackjack-v1").schema.features
    assert (total.kind, total.bounds, ace.kind) == ("integer", (0, 31), "flag")


@pytest.mark.filterwarnings("ignore:builtin type:DeprecationWarning")
@pytest.mark.parametrize("name", ["LunarLander-v3", "LunarLanderContinuous-v3"])
def test_the_landers_legs_are_named_for_the_side_that_they_are_on(name):
    pytest.importorskip("Box2D")
    env = gym.make(name).unwrapped
    env.reset(seed=0)
    for leg in env.legs:
        for other in env.legs:
            other.ground_contact = other is leg
        observation = env.step(np.zeros_like(env.action_space.sample())[()])[0]
        side = "right" if leg.position.x > env.lander.position.x else "left"
        for schema in (load_task(name).schema, tp.load(name).schema):
            (touching,) = np.array(schema.column_names[6:])[observation[6:] == 1]
            assert touching == f"{side}_leg_contact"


@pytest.mark.filterwarnings("ignore:builtin type:DeprecationWarning")
def test_a_lander_with_the_old_names_acts_as_before_under_the_right_ones():
    pytest.importorskip("Box2D")
    shipped = tp.load("LunarLander-v3")
    swapped = {"left": "right", "right": "left"}
    text = re.sub("(left|right)(?=_leg)", lambda side: swapped[side[0]], to_json(shipped))
    old = tp.load(from_json(text), "LunarLander-v3")
    assert old.schema.column_names == shipped.schema.column_names
    assert old.rules_hash == shipped.rules_hash and old.provenance.result is not None


@pytest.mark.parametrize("name", ["HalfCheetah-v5", "Hopper-v5", "Walker2d-v5", "Ant-v5"])
def test_a_height_is_the_torsos_or_its_unit_says_from_where(name):
    pytest.importorskip("mujoco")
    env = gym.make(name).unwrapped
    height = env.reset(seed=0)[0][0]
    offset = {"m": 0, "m above 0.7 m": 0.7}[load_task(name).schema.features[0].unit]
    assert height + offset == pytest.approx(env.data.body("torso").xpos[2], abs=0.01)


def test_a_dict_with_integer_keys_is_read_stored_and_exported():
    space = spaces.Dict({0: spaces.Box(0, 1, (2,)), 7: spaces.Discrete(3)})
    policy = tp.from_rules("if obs0_1 > 0.5 and obs7 is 2: 1\nelse: 0", Spaces(space))
    cases = [{0: [0, 0.9], 7: 2}, {0: [0, 0.9], 7: 1}, {0: [0.9, 0], 7: 2}]
    for same in (policy, tp.from_rules(str(policy)), from_json(to_json(policy))):
        assert [same.act(case) for case in cases] == [1, 0, 0]
    assert list(map(import_source(to_python(policy)).act, cases)) == [1, 0, 0]
    with pytest.raises(UnsupportedError, match="text or whole numbers"):
        load_task(Spaces(spaces.Dict({(1, 2): spaces.Discrete(2)})))


def test_a_number_from_0_to_1_may_stand_alone_as_a_condition_and_others_get_the_remedy():
    env = Spaces(spaces.Box(np.float32([0, 0]), np.float32([1, 80])))
    names = {"features": ["running", "tank"]}
    policy = tp.from_rules("if not running: 1\nelse: 0", env, describe=names)
    assert policy.act_batch([[0, 5], [1, 5], [0.2, 5]]).tolist() == [1, 0, 0]
    with pytest.raises(InputError, match=r"'tank' is not declared as a flag.*`kind: flag`"):
        tp.from_rules("if tank: 1\nelse: 0", env, describe=names)


def test_an_infinite_action_bound_leaves_the_others_in_force():
    actions = spaces.Box(np.float32([0, -1, -np.inf]), np.float32([np.inf, 1, np.inf]))
    rules = "action_0 = obs\naction_1 = obs\naction_2 = obs"
    policy = tp.from_rules(rules, Spaces(spaces.Box(-9, 9, (1,)), actions))
    assert "action_0 = clip(obs, 0, inf)" in str(policy)
    for same in (policy, tp.from_rules(str(policy)), from_json(to_json(policy))):
        assert same == policy
        assert same.act_batch([[-5], [5]]).tolist() == [[0, -1, -5], [5, 1, 5]]
    assert tp.check(policy, then="action_0 >= 0") and not tp.check(policy, then="action_2 >= 0")


def test_a_header_keeps_the_wrappers_and_the_stack():
    made = {"env_wrapper": ("a.py:Noise", {"b.Clip": {"most": 1}}), "frame_stack": 3}
    policy = tp.load("CartPole-v1").with_provenance(**made)
    again = tp.from_rules(str(policy)).provenance
    assert (again.env_wrapper, again.frame_stack) == tuple(made.values())


def test_a_small_grid_of_codes_is_no_image():
    class Maze(Spaces):
        def ask(self):
            return super().ask() % 4

    schema = load_task(Maze(spaces.Box(0, 255, (5, 5), np.uint8))).schema
    assert (len(schema.features), schema.features[7].name) == (25, "obs_1_2")


@pytest.mark.slow
def test_highway_names_follow_its_configuration_and_numbered_rules_still_read():
    pytest.importorskip("highway_env")
    config = {"observation": {"type": "Kinematics", "features": ["vx", "x"], "vehicles_count": 2}}
    made = {"env": "highway-fast-v0", "env_kwargs": {"config": config}}
    named = tp.from_rules("if car1_x < 0.2: slower\nelse: faster", **made)
    assert named.schema.column_names == ["ego_vx", "ego_x", "car1_vx", "car1_x"]
    numbered = tp.from_rules("if obs_1_1 < 0.2: action_4\nelse: action_3", **made)
    assert named.rules_hash == numbered.rules_hash


@pytest.mark.parametrize(
    ("kind", "frames"), [("features", 1), ("features", 2), ("actions", 1)], ids=str
)
def test_a_key_is_not_made_the_name_of_another_keys_number(kind, frames):
    parts = spaces.Dict({"temperature": spaces.Box(250, 300), "price": spaces.Box(0, 1)})

    def named(*names):
        task = load_task(Spaces(parts, parts), describe={kind: names}, frame_stack=frames)
        return task.schema.column_names[-1], task.schema.actions.names[-1]

    assert "heat" in named("price", "heat")
    with pytest.raises(InputError, match="in its order: price, temperature"):
        named("temperature", "price")


def test_metadata_holds_lists_or_nothing():
    def actions(**metadata):
        env = Spaces(spaces.Box(0, 1), spaces.Discrete(2))
        env.metadata = metadata
        return load_task(env).schema.actions.names

    assert actions(action_names=["off", "on"], action_units=None) == ("off", "on")
    assert actions(action_names=None) == actions()
    for names in ({"on": 1, "off": 0}, {"on", "off"}, "no", 2):
        with pytest.raises(InputError, match="action_names must be a list"):
            actions(action_names=names)
