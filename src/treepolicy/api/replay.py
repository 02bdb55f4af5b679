"""`replay`: one episode beside the graph, as a page."""

from typing import Unpack

from treepolicy.api.evaluate import evaluate
from treepolicy.environments.environment import EnvLike
from treepolicy.environments.loading import EnvOptions, PolicyLike, load_with_task
from treepolicy.environments.seeds import FIRST_TEST_SEED, TEST_EPISODES, check_seed
from treepolicy.evaluation.evaluation import confirm_repeated
from treepolicy.evaluation.match import Match
from treepolicy.evaluation.players import Player
from treepolicy.files import PathLike
from treepolicy.views.film import Film, filmed
from treepolicy.views.pages import Page, check_page_path
from treepolicy.views.replay import replay_page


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
    loaded, task = load_with_task(policy, env, **options)
    note, lowest = "", None
    if worst:
        evaluation = evaluate(loaded, task.environment, episodes=episodes, seed=seed, quiet=quiet)
        seed, lowest = evaluation.worst_seed, float(evaluation.returns.min())
        note = f"the worst of {episodes:,} episodes, whose mean return is {evaluation.mean:.5g}"

    film = Film()
    if not render:
        film.give_up("Rendering is switched off")
    match = Match(Player("policy", loaded.act, loaded), task)
    with filmed(task.environment, film) if render else task.environment.make() as stage:
        trace = match.play_in(stage, [seed], trace=True).trace
    assert trace is not None
    if lowest is not None and not confirm_repeated(trace.episodes.returns, [lowest]):
        note = f"the seed of {note}, but it did not repeat its return of {lowest:.5g}"
    page = replay_page(trace, film, env=task.environment.name, note=note)
    return page if out is None else page.save(out)
