"""An episode on film: its frames, within a budget of bytes however long it is and whatever it
shows, and a GIF or an MP4 file of them beside the lit graph.
"""

import functools
import io
import math
import os
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from matplotlib import font_manager
from PIL import Image, ImageDraw, ImageFont, ImageOps

from treepolicy.environments.environment import Env, Environment
from treepolicy.environments.user_code import describe_failure
from treepolicy.errors import EnvError
from treepolicy.exporters.captions import printable
from treepolicy.exporters.palette import INK
from treepolicy.exporters.picture import to_png
from treepolicy.files import writing
from treepolicy.policy import TreePolicy
from treepolicy.privacy import redact
from treepolicy.rollouts.trace import Trace
from treepolicy.views.style import figure_bytes
from treepolicy.views.trajectory import plot_trajectory

MAX_VIDEO_BYTES = 5_000_000  # A third more in base64.
MAX_LOSSLESS_BYTES = 200_000_000
DEFAULT_FPS = 10
LARGEST_SIDE = 600
SMALLEST_SIDE = 240

# The media type of each, and how a notebook shows it.
CLIPS = {
    ".gif": ("image/gif", '<img src="{}" style="max-width: 100%" alt="The episode">'),
    ".mp4": ("video/mp4", '<video src="{}" style="max-width: 100%" controls></video>'),
}
MAX_PICTURED_SPLITS = 15
# A GIF counts time in hundredths of a second, and a longer episode is shown faster.
MAX_FPS, MAX_FRAMES = 25, 600

_HEIGHT, _WIDEST, _MARGIN, _FOOTER = 420, 720, 12, 30  # In pixels.
_PALETTE_FRAMES = 12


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


def clip(
    policy: TreePolicy, trace: Trace, video: Video, episode: Mapping[str, Any], suffix: str
) -> bytes:
    """`episode` is what the replay page is given."""
    lit, actions, faults = episode["lit"], episode["actions"], episode["faults"]
    fps = video.fps / math.ceil(video.fps / MAX_FPS)
    stride = (
        math.ceil(max(video.fps / MAX_FPS, len(lit) / MAX_FRAMES) / video.stride) * video.stride
    )
    steps = range(0, len(lit), stride)
    scene = _rendered(video) if video.frames else _plotted(trace)
    font = ImageFont.truetype(font_manager.findfont("DejaVu Sans"), 14)

    @functools.cache
    def graph(*ids: str) -> Image.Image:
        png = to_png(policy, max_splits=MAX_PICTURED_SPLITS, caption=False, lit=ids)
        (image := Image.open(io.BytesIO(png)).convert("RGB")).thumbnail((_WIDEST, _HEIGHT))
        return image

    # MP4 needs sides that divide by 16.
    left = scene(0).width + 2 * _MARGIN
    sides = left + graph(*lit[0]).width + _MARGIN, _HEIGHT + _MARGIN + _FOOTER
    width, height = (16 * math.ceil(side / 16) for side in sides)

    def frame(step: int) -> Image.Image:
        image = Image.new("RGB", (width, height), "white")
        for part, x in ((scene(step), _MARGIN), (graph(*lit[step]), left)):
            image.paste(part, (x, _MARGIN + (_HEIGHT - part.height) // 2))
        fault = f"   fallback: {faults[step]} is faulty" if step in faults else ""
        line = printable(f"step {step}   {actions[step]}{fault}")
        ImageDraw.Draw(image).text((_MARGIN, height - _FOOTER + 6), line, INK, font)
        return image

    if suffix == ".mp4":
        return _as_mp4(map(frame, steps), (width, height), fps)
    return _as_gif(frame, steps, fps)


def _rendered(video: Video) -> Callable[[int], Image.Image]:
    def scene(step: int) -> Image.Image:
        image = Image.open(io.BytesIO(video.frames[step // video.stride])).convert("RGB")
        return ImageOps.contain(image, (max(image.width, _HEIGHT), _HEIGHT))

    return scene


def _plotted(trace: Trace) -> Callable[[int], Image.Image]:
    """The episode's plot, with a cursor, for an environment that does not render."""
    figure = plot_trajectory(trace)
    whole = Image.open(io.BytesIO(figure_bytes(figure))).convert("RGB")
    whole.thumbnail((_WIDEST, _HEIGHT))

    def scene(step: int) -> Image.Image:
        image = whole.copy()
        for axes in figure.axes:
            (first, last), box = axes.get_xlim(), axes.get_position()
            x = image.width * (box.x0 + box.width * (step - first) / (last - first))
            ends = [(x, image.height * (1 - y)) for y in (box.y0, box.y1)]
            ImageDraw.Draw(image).line(ends, INK)
        return image

    return scene


def _as_gif(frame: Callable[[int], Image.Image], steps: range, fps: float) -> bytes:
    """One palette serves all frames, so that only what moves is stored."""
    samples = list(map(frame, steps[:: math.ceil(len(steps) / _PALETTE_FRAMES)]))
    width, height = samples[0].size
    sheet = Image.new("RGB", (width, height * len(samples)))
    for place, sample in enumerate(samples):
        sheet.paste(sample, (0, height * place))
    colours = sheet.quantize(255, Image.Quantize.FASTOCTREE)
    first, *rest = (frame(s).quantize(palette=colours, dither=Image.Dither.NONE) for s in steps)
    buffer = io.BytesIO()
    first.save(buffer, "GIF", save_all=True, append_images=rest, duration=1000 / fps, loop=0)
    return buffer.getvalue()


def _as_mp4(frames: Iterator[Image.Image], size: tuple[int, int], fps: float) -> bytes:
    import imageio_ffmpeg

    with writing("the temporary file that an MP4 needs"), tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "replay.mp4")
        writer = imageio_ffmpeg.write_frames(str(path), size, fps=fps, quality=7)
        writer.send(None)
        for image in frames:
            writer.send(image.tobytes())
        writer.close()
        return path.read_bytes()
