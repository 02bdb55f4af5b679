"""Records an episode within a budget of bytes, however long it is and whatever it shows."""

import io
import os
import sys
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from PIL import Image

from treepolicy.environments.environment import Env, Environment
from treepolicy.environments.user_code import describe_failure
from treepolicy.errors import EnvError
from treepolicy.privacy import redact

MAX_VIDEO_BYTES = 5_000_000  # A third more in base64.
MAX_LOSSLESS_BYTES = 200_000_000
DEFAULT_FPS = 10
LARGEST_SIDE = 600
SMALLEST_SIDE = 240


class Video:
    """`frames[i]` is the WebP picture of step `i * stride`. `problem` says why there is none.

    Over budget, the frames first get smaller and then fewer. A clip needs them `lossless`, since
    a GIF would have to store their noise.
    """

    def __init__(self, max_bytes: int = MAX_VIDEO_BYTES, *, lossless: bool = False) -> None:
        self.frames: list[bytes] = []
        self.stride = 1
        self.problem = ""
        self.fps: float = DEFAULT_FPS
        self._max_bytes, self._is_lossless = max_bytes, lossless
        self._bytes = 0
        self._side = LARGEST_SIDE

    def add(self, pixels: Any) -> None:
        image = Image.fromarray(np.asarray(pixels, dtype=np.uint8)).convert("RGB")
        self._side = min(self._side, max(image.size))
        self.frames.append(self._encode(image))
        self._bytes += len(self.frames[-1])
        while self._bytes > self._max_bytes and len(self.frames) > 1:
            if self._side > SMALLEST_SIDE:
                self._side = max(self._side * 2 // 3, SMALLEST_SIDE)
                self.frames = [self._encode(Image.open(io.BytesIO(old))) for old in self.frames]
            else:
                self.frames, self.stride = self.frames[::2], self.stride * 2
            self._bytes = sum(map(len, self.frames))

    def give_up(self, problem: str) -> None:
        self.frames, self.problem = [], redact(problem)

    def _encode(self, image: Image.Image) -> bytes:
        image.thumbnail((self._side, self._side))
        buffer = io.BytesIO()
        quality = 0 if self._is_lossless else 75  # Without loss, it is the effort.
        image.save(buffer, "WEBP", lossless=self._is_lossless, quality=quality, method=0)
        return buffer.getvalue()


def with_video(environment: Environment, video: Video) -> Env:
    """A fresh environment that adds to `video` before each step, if it can render."""
    env = environment.make()
    if "rgb_array" not in env.metadata.get("render_modes", ()):
        video.give_up(f"{environment.name} does not render")
        return env
    video.fps = env.metadata.get("render_fps") or DEFAULT_FPS
    if sys.platform == "linux" and not {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys():
        # Or pygame looks for a screen and a sound card, and prints errors that are none.
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
        os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    try:
        rendering = environment.make(render_mode="rgb_array")
    except EnvError:  # A factory may take no arguments.
        rendering = env
    else:
        env.close()
    rendering.unwrapped.render_mode = "rgb_array"  # A copied instance has kept its own.
    return _FrameRecorder(rendering, video)


class _FrameRecorder(gym.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: Env, video: Video) -> None:
        super().__init__(env)
        self._video = video
        self._step = 0

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        if not self._video.problem and self._step % self._video.stride == 0:
            try:
                self._video.add(self.env.render())
            except Exception as error:
                self._video.give_up(f"Rendering failed with {describe_failure(error)}")
        self._step += 1
        return self.env.step(action)
