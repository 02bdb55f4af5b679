import io

import numpy as np
import pytest
from PIL import Image

from tests.walk import Walk
from treepolicy.environments.baselines import ConstantController
from treepolicy.environments.environment import resolve_environment
from treepolicy.policy import DiscreteActions
from treepolicy.rollouts.play import play
from treepolicy.views.video import SMALLEST_SIDE, Video, with_video


class Clock(Walk):
    """A frame's brightness is four times its step."""

    def __init__(self, length=4, render_mode=None, size=8):
        super().__init__(length)
        self.metadata["render_modes"] = ["rgb_array"]
        self.render_mode, self.size = render_mode, size

    def render(self):
        assert self.render_mode == "rgb_array"
        noise = np.random.default_rng(self.time).integers(0, 256, (self.size, self.size, 3))
        noise[: self.size // 2 + 4] = 4 * self.time
        return noise.astype(np.uint8)


def shoot(env, video):
    with with_video(resolve_environment(env), video) as stage:
        assert play(ConstantController("0", DiscreteActions.named("ab")), stage, [0]).steps > 0
    return [Image.open(io.BytesIO(frame)) for frame in video.frames]


def steps_shown(images):
    return [round(image.convert("L").getpixel((0, 0)) / 4) for image in images]


@pytest.mark.parametrize("env", [Clock, Clock(), lambda: Clock()])
def test_a_frame_shows_the_state_that_its_action_answered(env):
    assert steps_shown(shoot(env, Video())) == [0, 1, 2, 3]


def test_over_budget_the_frames_shrink_and_then_thin_out():
    video = Video(max_bytes=100_000)
    images = shoot(Clock(length=50, size=300), video)
    assert 50_000 < sum(map(len, video.frames)) <= 100_000
    assert {image.width for image in images} == {SMALLEST_SIDE}
    assert video.stride > 1
    assert steps_shown(images) == list(range(0, 50, video.stride))


def test_a_failure_to_render_does_not_end_the_episode():
    class Broken(Clock):
        def render(self):
            return super().render() if self.time < 2 else 1 / 0

    video = Video()
    assert shoot(Broken, video) == []
    assert "ZeroDivisionError" in video.problem
