"""`evaluate`: one policy or several, on the same episodes."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Unpack, overload

from treepolicy.environments.environment import EnvLike
from treepolicy.environments.loading import EnvOptions
from treepolicy.environments.seeds import FIRST_TEST_SEED, TEST_EPISODES, evaluation_seeds
from treepolicy.errors import EnvError, InputError
from treepolicy.evaluation.comparison import Comparison
from treepolicy.evaluation.evaluation import Evaluation
from treepolicy.evaluation.match import Match, Outcome
from treepolicy.evaluation.metrics import check_reported, parse_metrics
from treepolicy.evaluation.players import Player
from treepolicy.files import PathLike, check_writable
from treepolicy.progress import counting, progress
from treepolicy.teachers.resolver import Entries, Entry, as_entries, load_players, name_entries


class _Options(EnvOptions, total=False):
    episodes: int
    seed: int
    metrics: str | Sequence[str]
    trace: bool
    trust: bool
    out: PathLike | None
    quiet: bool


@overload
def evaluate(  # type: ignore[overload-overlap]  # A str is a sequence too.
    policy: Entry, env: EnvLike | None = None, **options: Unpack[_Options]
) -> Evaluation: ...
@overload
def evaluate(
    policy: Entries, env: EnvLike | None = None, **options: Unpack[_Options]
) -> Comparison: ...
def evaluate(
    policy: Entry | Entries,
    env: EnvLike | None = None,
    *,
    episodes: int = TEST_EPISODES,
    seed: int = FIRST_TEST_SEED,
    metrics: str | Sequence[str] = (),
    trace: bool = False,
    trust: bool = False,
    out: PathLike | None = None,
    quiet: bool = False,
    **options: Unpack[EnvOptions],
) -> Evaluation | Comparison:
    """Play `episodes` episodes, with reset seeds counted up from `seed`.

    `policy` is anything that `load` takes, an SB3 model or checkpoint, a function of the
    observation, "file.py:function", "random" or "constant:ACTION". A list of these, or a dict
    by name, gives a `Comparison`. Each of `metrics` is a key of `info` and a reduction, as in
    "energy:sum". `trace` keeps every step; otherwise steps are replayed when asked for. `trust`
    allows a checkpoint that can only be read by unpickling it. `out` is a .json file for the
    policy with this result in its provenance.
    """
    entries = as_entries(policy)
    seeds, wanted = evaluation_seeds(episodes, seed), parse_metrics(metrics)
    players, task = load_players(name_entries(entries), env, trust=trust, **options)
    if out is not None:
        _check_savable(players, Path(out))
    matches = [Match(player, task, wanted) for player in players]
    with progress("Evaluating", len(matches) * episodes, quiet=quiet) as advance:
        outcomes = [
            _play(match, counting(seeds, advance, place * episodes), trace)
            for place, match in enumerate(matches)
        ]
    keys_seen = {key for outcome in outcomes for key in outcome.info_keys}
    check_reported(wanted, keys_seen, task.environment.name)
    evaluations = list(map(Evaluation, matches, outcomes))
    if out is not None and (measured := evaluations[0].policy) is not None:
        measured.save(out)
    return Comparison(evaluations) if entries is policy else evaluations[0]


def _check_savable(players: Sequence[Player], out: Path) -> None:
    if len(players) > 1 or players[0].policy is None or out.suffix.lower() != ".json":
        raise InputError(
            "--out saves one tree or graph with its result. Evaluate just that policy, and name "
            "a file that ends in .json."
        )
    check_writable(out)


def _play(match: Match, seeds: Iterator[int], trace: bool) -> Outcome:
    try:
        return match.play(seeds, trace=trace)
    except EnvError as error:
        raise EnvError(f"Cannot evaluate '{match.player.name}'. {error}") from error
