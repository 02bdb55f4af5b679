"""`replay`: one episode beside the graph, as a page."""

import dataclasses
import math
from typing import Unpack

from treepolicy.commands.evaluate import evaluate
from treepolicy.environments.environment import Environment, EnvLike
from treepolicy.environments.loading import EnvOptions, PolicyLike, load_with_task
from treepolicy.environments.seeds import FIRST_TEST_SEED, TEST_EPISODES, check_seed
from treepolicy.files import PathLike, reserving
from treepolicy.rollouts.episodes import Recording
from treepolicy.rollouts.evaluator import Evaluator
from treepolicy.rollouts.trace import Trace
from treepolicy.views.pages import Page, check_page_path
from treepolicy.views.replay import replay_page
from treepolicy.views.video import Video, with_video


def replay(
    policy: PolicyLike,
    out: PathLike | None = None,
    env: EnvLike | None = None,
    *,
    seed: int = FIRST_TEST_SEED,
    worst: bool = False,
    episodes: int = TEST_EPISODES,
    render: bool = True,
    quiet: bool = False,
    **options: Unpack[EnvOptions],
) -> Page:
    """The episode with this `seed`, or the `worst` of `episodes` that start from it.

    The page shows itself in a notebook, and is written to `out` if that is given.
    """
    check_seed(seed)
    if out is not None:
        check_page_path(out)
    with reserving(out):
        loaded, task = load_with_task(policy, env, **options)
    note, evaluation = "", None
    if worst:
        evaluation = evaluate(
            loaded,
            task.environment,
            episodes=episodes,
            seed=seed,
            no_requirements=True,
            quiet=quiet,
        )
        seed = evaluation.worst_seed
        note = f"the worst of {episodes:,} episodes, whose mean return is {evaluation.mean:.5g}"

    video, played_in = Video(), task
    if render:
        rendering = Environment(lambda: with_video(task.environment, video), task.environment.name)
        played_in = dataclasses.replace(task, environment=rendering)
    else:
        video.give_up("Rendering is switched off")
    with Evaluator(played_in) as evaluator:
        played = evaluator.play(loaded, [seed], Recording(visits=True, steps=True))
    policy = played.recorded_in(loaded.with_provenance(**task.environment.provenance()))
    trace = Trace.of(played, task.schema, policy)
    if evaluation is not None and not math.isclose(played.mean, lowest := evaluation.returns.min()):
        trace = evaluation.trace(seed)
        video.give_up("This episode cannot be played again from its seed alone")
        if not math.isclose(trace.episodes.mean, lowest):
            note = f"the seed of {note}, but it did not repeat its return of {lowest:.5g}"
    page = replay_page(trace, video, env=task.environment.name, note=note)
    return page if out is None else page.save(out)
