"""Uses a package that has the head of `angle.py`. `test_new_kind.py` makes one and runs this."""

import gymnasium as gym
import numpy as np

import treepolicy as tp
from treepolicy.policy.heads.angle import AngleActions

RULES = """
input bearing from 0 to 360
output heading as angle from 0 to 360
if bearing > 90: heading = bearing + 180
else: heading = -30
"""
BEARINGS, HEADINGS = [[45.0], [200.0], [270.0]], [[330.0], [20.0], [90.0]]


class Compass(gym.Env):
    """Shows each bearing in turn, and pays the heading that it gets."""

    observation_space = action_space = gym.spaces.Box(0, 360, (1,), np.float64)

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.array(BEARINGS[0]), {}

    def step(self, action):
        self.steps += 1
        return np.array(BEARINGS[self.steps % 3]), float(action[0]), self.steps == 3, False, {}


def check_copies(policy):
    """Its rules and its file give it back, kind included."""
    for copy in (tp.from_rules(str(policy)), tp.load(policy.save("policy.json"))):
        assert copy == policy
        assert isinstance(copy.schema.actions.heads[-1], AngleActions)


policy = tp.from_rules(RULES)
assert [policy.act(bearing).tolist() for bearing in BEARINGS] == HEADINGS
assert policy.act_batch(np.array(BEARINGS)).tolist() == HEADINGS
assert "output heading as angle from 0 to 360" in str(policy)
check_copies(policy)

clipped = tp.from_rules(RULES.replace(" as angle", ""))
assert tp.evaluate(policy, Compass, episodes=2, workers=1).returns.tolist() == [330 + 20 + 90] * 2
assert tp.evaluate(clipped, Compass, episodes=1, workers=1).returns.tolist() == [0 + 360 + 360]

beside_a_choice = tp.from_rules("""
input bearing
output gear as choice (slow, fast)
output heading as angle from 0 to 360
outputs tuple discrete, box (1)
gear = fast, heading = bearing + 180
""")
gear, heading = beside_a_choice.act([270.0])
assert (gear, heading.tolist()) == (1, [90.0])
check_copies(beside_a_choice)
