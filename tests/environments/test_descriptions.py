import numpy as np
from gymnasium import spaces

import treepolicy as tp
from tests.tasks import Spaces
from treepolicy.environments.loading import load_task
from treepolicy.graph.storage import from_json, to_json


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
