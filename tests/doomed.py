"""An environment that signals its own process at a chosen moment of a run in the folder `run`."""

import json
import os
import signal
from pathlib import Path

from tests.tasks import Sign

DOOMED = f"{__file__}:Doomed"

# In the variable DOOM, as "SIGKILL learning 2000": the signal, the stage, and the steps into it.
# The stage "saving" counts files in place of steps, and strikes before one is put in its place.
SIGNAL, STAGE, COUNT = os.environ.get("DOOM", "SIGKILL never 0").split()
seen = 0


def count_down():
    global seen
    seen += 1
    if seen == int(COUNT):
        os.kill(os.getpid(), getattr(signal, SIGNAL))


if STAGE == "saving":
    os.fsync = lambda _: count_down()
if SIGNAL == "SIGINT":  # A process that a shell starts in the background ignores it.
    signal.signal(signal.SIGINT, signal.default_int_handler)


class Doomed(Sign):
    def step(self, action):
        if STAGE != "never" and json.loads(Path("run/run.json").read_text())["stage"] == STAGE:
            count_down()
        return super().step(action)
