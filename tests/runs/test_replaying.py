from pathlib import Path

import numpy as np
import pytest

import treepolicy as tp
from tests.walk import WALK, Walk, homing_policy
from treepolicy.errors import OutputError


def test_worst_picks_the_lowest_return(cli):
    homing_policy().save("policy.json")
    arguments = ("--env", WALK, "--worst", "--seed", 11, "--episodes", 5)
    code, out, _ = cli("replay", "policy.json", "-o", "worst.html", *arguments)
    assert code == 0
    assert "seed 14, return -6 in 4 steps. Walk does not render" in out
    assert "the worst of 5 episodes" in Path("worst.html").read_text(encoding="utf-8")


def test_a_thousand_steps_that_do_not_compress_stay_under_ten_megabytes():
    class Static(Walk):
        def __init__(self, render_mode=None):
            super().__init__(length=1_000)
            self.metadata["render_modes"] = ["rgb_array"]

        def render(self):
            return self.np_random.integers(0, 256, (128, 128, 3), dtype=np.uint8)

    page = tp.replay(homing_policy(), "replay.html", Static)
    assert page.path.stat().st_size < 10_000_000
    assert page.html.count("data:image/webp") >= 250


@pytest.mark.parametrize("verb", ["replay", "report"])
def test_a_page_never_replaces_the_policy(verb):
    path = homing_policy().save("policy.json")
    with pytest.raises(OutputError, match=r"must end in \.html"):
        getattr(tp, verb)(path, path, Walk)
    assert tp.load(path) == homing_policy()
