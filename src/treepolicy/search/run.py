"""`run_search`, and what it reports."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from treepolicy.checkpoints import CheckpointFile
from treepolicy.policy import Floats, TreePolicy
from treepolicy.progress import progress
from treepolicy.rollouts.evaluator import Evaluator
from treepolicy.search.archive import Entry
from treepolicy.search.loop import Learner, Search
from treepolicy.search.parameters import ParameterSpace
from treepolicy.search.protection import changed_tests
from treepolicy.search.settings import SearchSettings


@dataclass(frozen=True)
class Round:
    """The best policy after a round of the search, with its mean validation return."""

    number: int
    env_steps: int
    mean_return: float
    n_terms: int
    n_splits: int
    policy: TreePolicy
    returns: Floats
    stage: str = "search"


@dataclass(frozen=True)
class Outcome:
    """Its returns are those of the validation episodes, and None if it was interrupted before any.

    `before` is the given policy's entry. `min_return` is the bar. `unmet` has a sentence for each
    goal that `policy` misses, and `changed_tests` one for each test of a person's rules that moved
    or went. `frontier` is largest first. `resumed_steps` were played before an interruption.
    """

    policy: TreePolicy
    env_steps: int
    interrupted: bool = False
    before: Entry | None = None
    after: Entry | None = None
    min_return: float | None = None
    unmet: tuple[str, ...] = ()
    frontier: tuple[Entry, ...] = ()
    changed_tests: tuple[str, ...] = ()
    resumed_steps: int = 0
    start: str | None = None
    constant_return: float | None = None
    random_return: float | None = None
    beats_constant: bool | None = None


def run_search(
    start: TreePolicy | ParameterSpace | None,
    evaluator: Evaluator,
    settings: SearchSettings,
    *,
    seed: int,
    learner: Learner | None = None,
    checkpoint: CheckpointFile | None = None,
    on_best: Callable[[TreePolicy], None] | None = None,
    callback: Callable[[Round], object] | None = None,
    quiet: bool = False,
) -> Outcome:
    """Simplifies a policy, tunes a space's numbers, or grows rules and races them with a `learner`.

    `on_best` gets each policy that becomes the best so far, and Ctrl-C returns the last of them.
    `callback` ends the search by returning False.
    """
    space, given = (start, start.start) if isinstance(start, ParameterSpace) else (None, start)
    if space is not None:
        settings = settings.model_copy(update={"polish_only": True})
    search, chosen, note = Search(given, space, evaluator, settings, seed), None, ""
    title = "Tuning" if space else "Simplifying" if given else "Growing"
    with progress(title, search.archive.budget, quiet=quiet) as advance:
        evaluator.on_episodes = lambda: advance(evaluator.steps, note)
        try:
            for _ in search.run(learner, checkpoint):
                if (latest := search.archive.goal().chosen) is not chosen:
                    best, chosen = search.finished(latest).policy, latest
                    if on_best is not None:
                        on_best(best)
                sizes = best.n_terms, best.n_splits
                note = f"terms {sizes[0]}, splits {sizes[1]}, return {latest.mean:.4g}"
                note += ", short of a limit" * bool(latest.violation.amount)
                report = Round(
                    search.n_rounds, evaluator.steps, latest.mean, *sizes, best, latest.returns
                )
                if callback is not None and callback(report) is False:
                    break
        except KeyboardInterrupt:
            if chosen is not None:
                return _outcome(search, chosen, interrupted=True)
            if given is None:
                raise
            return Outcome(evaluator.constraints.finished(given), evaluator.steps, interrupted=True)
    assert chosen is not None
    return _outcome(search, chosen, interrupted=False)


def _outcome(search: Search, chosen: Entry, *, interrupted: bool) -> Outcome:
    archive, given, after = search.archive, search.given, search.finished(chosen)
    frontier = archive.frontier(chosen) if archive.settings.frontier else ()
    is_a_persons = given and given.provenance.method is None and search.space is None
    constants = [
        one for one in (archive.constant, chosen, *archive.entries) if not one.policy.n_terms
    ]
    constant = max(constants, key=lambda entry: entry.mean)  # Tuning may have found a better one.
    return Outcome(
        after.policy,
        search.episodes.spent,
        interrupted,
        before=archive.given and search.finished(archive.given),
        after=after,
        min_return=archive.goal().min_return,
        unmet=(*_unmet(after, archive.settings), *archive.sizes.unmet(after.policy)),
        frontier=tuple(map(search.finished, frontier)),
        changed_tests=tuple(changed_tests(given, after.policy) if given and is_a_persons else ()),
        resumed_steps=search.resumed_steps,
        start=None if given else "dtsemnet" if chosen.start.startswith("dtsemnet") else "grow",
        constant_return=constant.mean,
        random_return=archive.random_return,
        beats_constant=archive.is_clear_gain(chosen, constant, errors=2),
    )


def _unmet(entry: Entry, settings: SearchSettings) -> Iterator[str]:
    for limit in entry.violation.limits:
        yield f"The best policy found does not keep this limit with a margin: {limit}."
    if settings.min_return is not None and entry.mean < settings.min_return:
        yield f"Its validation return is {entry.mean:.6g}, below {settings.min_return:g}."
