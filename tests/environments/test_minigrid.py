import gymnasium as gym
import pytest

import treepolicy as tp
from treepolicy.environments.loading import load_task
from treepolicy.training.planning import with_kinds_recognised

wrappers = pytest.importorskip("minigrid.wrappers")

DOOR_KEY = "MiniGrid-DoorKey-5x5-v0"


def test_each_cell_is_named_for_its_place_in_the_world():
    schema, env = load_task(DOOR_KEY).schema, gym.make(DOOR_KEY).unwrapped
    env.action_space.seed(0)
    env.reset(seed=0)
    carried = set()
    for _ in range(200):
        inputs = schema.flatten(env.step(env.action_space.sample())[0])
        seen = {f.name: f.categories[int(v)] for f, v in zip(schema.features, inputs, strict=True)}
        for name, ahead, right in [("front", 1, 0), ("left", 0, -1), ("front_right", 1, 1)]:
            cell = env.grid.get(*(env.agent_pos + ahead * env.dir_vec + right * env.right_vec))
            assert seen[name] == (cell.type if cell else "empty")
        facing = {"east": (1, 0), "south": (0, 1), "west": (-1, 0), "north": (0, -1)}
        assert facing[seen["direction"]] == tuple(env.dir_vec)
        assert seen["carrying"] == ("key" if env.carrying else "empty")
        carried.add(seen["carrying"])
    assert carried == {"key", "empty"}


@pytest.mark.slow
@pytest.mark.parametrize("wrap", [gym.Wrapper, wrappers.ImgObsWrapper])
def test_rules_in_words_walk_to_the_goal(wrap):
    def make():
        return wrap(gym.make("MiniGrid-Empty-5x5-v0"))

    policy = tp.from_rules("if front is wall: right\nelse: forward", make)
    # Two steps east, a turn, and two steps south.
    assert tp.evaluate(policy, make, episodes=1).mean == pytest.approx(1 - 0.9 * 5 / 100)
    assert tp.check(policy, when="front is wall", then="action != forward")


def test_a_colour_is_read_once_it_is_included():
    rules = "if front_color is yellow: pickup\nelse: left"
    with pytest.raises(tp.TreePolicyError, match="excluded"):
        tp.from_rules(rules, DOOR_KEY)
    assert tp.from_rules(rules, DOOR_KEY, describe={"include": ["front_color"]}).n_terms == 1


def test_a_mission_that_changes_gets_a_warning():
    with pytest.warns(UserWarning, match="mission changes"):
        load_task("MiniGrid-Fetch-5x5-N2-v0")


def test_its_pixels_are_still_refused():
    with pytest.raises(tp.TreePolicyError, match="image"):
        load_task(lambda: wrappers.RGBImgPartialObsWrapper(gym.make(DOOR_KEY), tile_size=4))


@pytest.mark.slow
def test_its_one_hot_view_keeps_its_declared_range():
    def make():
        view = wrappers.ImgObsWrapper(wrappers.OneHotPartialObsWrapper(gym.make(DOOR_KEY)))
        return gym.wrappers.FlattenObservation(view)

    features = with_kinds_recognised(load_task(make), None, 1_000).schema.features
    assert [feature.kind for feature in features] == ["integer"] * 7 * 7 * 20


def test_its_frames_stack_without_the_mission():
    schema = load_task(DOOR_KEY, frame_stack=2).schema

    assert {"front[-1] is wall", "front is wall"} <= set(schema.column_names)
