import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import treepolicy as tp
from tests.policies import cartpole_policy
from tests.views.plants import Dial
from tests.views.test_video import Clock
from tests.walk import WALK, Walk, homing_policy
from treepolicy.errors import InputError, OutputError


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


def frames_of(path):
    if path.endswith(".mp4"):
        import imageio_ffmpeg

        about, *frames = imageio_ffmpeg.read_frames(path)
        return [np.frombuffer(f, np.uint8).reshape(*about["size"][::-1], 3) for f in frames]
    with Image.open(path) as gif:
        return [gif.seek(k) or np.array(gif.convert("RGB")) for k in range(gif.n_frames)]


@pytest.mark.slow
@pytest.mark.parametrize("out", ["a.gif", "a.mp4"])
def test_a_clip_shows_each_step_beside_its_lit_path(out):
    class Bright(Clock):
        def render(self):
            return np.full((8, 8, 3), 60 * self.time, np.uint8)

    page = tp.replay(homing_policy(), out, Bright, seed=2)  # Left, left, right, left.
    frames = np.array(frames_of(out), float)
    assert frames[:, 200, 200, 0] == pytest.approx([0, 60, 120, 180], abs=8)
    changes = np.abs(frames[:, :420, 450:] - frames[0, :420, 450:]).max(axis=3)
    assert [(step > 80).sum() > 100 for step in changes] == [False, False, True, False]
    assert page.to_dict()["path"] == out and "data:" in page.html


@pytest.mark.slow
def test_a_clip_of_an_environment_that_does_not_render_plots_its_features():
    assert "does not render" in repr(tp.replay(homing_policy(), "a.gif", Walk))
    assert len(frames_of("a.gif")) == 4


def test_an_episode_of_a_scenario_is_the_one_that_evaluate_played():
    policy = tp.from_rules("u = a", Dial).with_fallback([0])
    vary = ["gain: 2 to 5", "sensor a fault: lost"]
    (returned,) = tp.evaluate(policy, Dial, vary=vary, episodes=1, seed=3).returns
    page = tp.replay(policy, env=Dial, vary=vary, seed=3)
    assert page.facts["return"] == returned and "a is first faulty at step" in repr(page)
    with pytest.raises(InputError, match="2 scenarios"):
        tp.replay(policy, env=Dial, vary="gain: 1, 9")
    assert "gain 9" in tp.replay(policy, env=Dial, vary="gain: 1, 9", worst=True, episodes=2).html
