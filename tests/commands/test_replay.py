import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import treepolicy as tp
from tests.policies import cartpole_policy
from tests.walk import WALK, Walk, homing_policy
from treepolicy.errors import OutputError


def test_worst_picks_the_lowest_return(cli):
    homing_policy().save("policy.json")
    arguments = ("--env", WALK, "--worst", "--seed", 11, "--episodes", 5)
    code, out, _ = cli("replay", "policy.json", "-o", "worst.html", *arguments)
    assert code == 0
    assert "seed 14, return -6 in 4 steps. Walk does not render" in out
    assert "the worst of 5 episodes" in Path("worst.html").read_text(encoding="utf-8")


def test_json_names_the_page_and_the_episode(cli):
    homing_policy().save("policy.json")
    _, out, _ = cli("replay", "policy.json", "-o", "a.html", "--env", WALK, "--seed", 4, "--json")
    expected = {"path": "a.html", "env": "Walk", "seed": 4, "return": -6, "length": 4}
    assert json.loads(out) == expected
    assert "in the episode with seed 4" in Path("a.html").read_text(encoding="utf-8")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a screen")
def test_rendering_without_a_screen_prints_no_error(monkeypatch):
    cartpole_policy().save("policy.json")
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "XDG_RUNTIME_DIR", "SDL_VIDEODRIVER"):
        monkeypatch.delenv(name, raising=False)
    command = "treepolicy replay policy.json -o a.html --max-episode-steps 2"
    done = subprocess.run([sys.executable, "-m", *command.split()], capture_output=True, check=True)
    assert done.stderr == b""
    assert b"data:image/webp" in Path("a.html").read_bytes()


@pytest.mark.slow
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
