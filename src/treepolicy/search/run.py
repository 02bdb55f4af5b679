"""A whole search: the baselines, the starts, the loop's stages, and what it found."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from treepolicy.checkpoints import CheckpointFile
from treepolicy.environments.baselines import RandomController
from treepolicy.policy import Floats, TreePolicy
from treepolicy.progress import progress
from treepolicy.rollouts.evaluator import Evaluator
from treepolicy.search import resuming
from treepolicy.search.archive import Archive, Entry, measures_of
from treepolicy.search.episodes import SearchEpisodes
from treepolicy.search.grafting import constant_policy, random_constant
from treepolicy.search.loop import EXPLORED, Loop, Start
from treepolicy.search.parameters import ParameterSpace
from treepolicy.search.protection import Protection, changed_tests
from treepolicy.search.settings import SearchSettings
from treepolicy.search.signals import Candidates
from treepolicy.search.sizes import Sizes
from treepolicy.search.starts import best_constant, students
from treepolicy.search.tidying import tidy
from treepolicy.verification.proofs.cleaning import clean
from treepolicy.verification.proofs.forms import in_smaller_form

# Trains on until a share of its budget is spent. Gives its best policy, and its steps in all;
# or None if it cannot learn the task.
Learner = Callable[[float], tuple[TreePolicy, int] | None]

_GROWN_STARTS = 3
_RACED_AT, _LEARNERS_TRIAL = 0.35, 0.2  # Shares of the search's budget, and of the learner's.
_STILL_LEARNING = 0.1  # Of the lead: a learner that trails by no more than this goes on.
_LEAST_TIME_LIMIT = 1_000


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
    search, note, best = _Search(start, evaluator, settings, seed), "", None
    title = "Tuning" if search.space else "Growing" if start is None else "Simplifying"
    with progress(title, search.budget, quiet=quiet) as advance:
        evaluator.on_episodes = lambda: advance(evaluator.steps, note)
        try:
            for _ in search.stages(learner, checkpoint):
                chosen = search.archive.goal().chosen
                if best is None or best[0] is not chosen:
                    best = chosen, search.finished(chosen)
                    note = _describe(best[1])
                    if on_best is not None:
                        on_best(best[1].policy)
                policy, number = best[1].policy, search.loop.number
                report = Round(
                    number,
                    evaluator.steps,
                    chosen.mean,
                    policy.n_terms,
                    policy.n_splits,
                    policy,
                    chosen.returns,
                )
                if callback is not None and callback(report) is False:
                    break
        except KeyboardInterrupt:
            if best is None:
                first = search.given or constant_policy(
                    evaluator.task.schema,
                    random_constant(evaluator.task.schema.actions, search.episodes.rng),
                )
                return Outcome(
                    evaluator.constraints.finished(first), evaluator.steps, interrupted=True
                )
            return search.outcome(best[0], interrupted=True)
    assert best is not None
    return search.outcome(best[0], interrupted=False)


def _describe(best: Entry) -> str:
    note = f"splits {best.policy.n_splits}, terms {best.policy.n_terms}, return {best.mean:.4g}"
    return note + (", short of a limit" if best.violation.amount else "")


class _Search:
    archive: Archive
    loop: Loop

    def __init__(
        self,
        start: TreePolicy | ParameterSpace | None,
        evaluator: Evaluator,
        settings: SearchSettings,
        seed: int,
    ) -> None:
        self.space = start if isinstance(start, ParameterSpace) else None
        self.given = start.start if isinstance(start, ParameterSpace) else start
        if self.space:
            settings = settings.model_copy(update={"polish_only": True})
        self._evaluator, self._settings, self._constraints = (
            evaluator,
            settings,
            evaluator.constraints,
        )
        self.episodes = SearchEpisodes(evaluator, seed)
        self._sizes = Sizes(settings, self.episodes)
        self._candidates = Candidates(evaluator.task.schema)
        self._protection: Protection | None = None
        self._resumed_steps = 0
        self._warm_up()
        self.budget = settings.budget(
            evaluator.backend_kind, has_limits=bool(self._constraints.limits)
        )

    def _warm_up(self) -> None:
        """Learn how long episodes are, and whether the vector environment may be used."""
        evaluator, episodes = self._evaluator, self.episodes
        player = self.given or RandomController(evaluator.task)
        evaluator.isolate_if_needed()
        played = evaluator.play(player, episodes.fresh_seeds(4), fast=evaluator.fast_is_exact)
        episodes.length = float(played.lengths.mean())
        if evaluator.task.time_limit is None:  # A bad candidate might never end.
            least = _LEAST_TIME_LIMIT if self.given is None else _LEAST_TIME_LIMIT // 5
            evaluator.limit_episodes(max(10 * int(played.lengths.max()), least))
        evaluator.trust_vector_env(player, episodes.seed)

    def stages(self, learner: Learner | None, checkpoint: CheckpointFile | None) -> Iterator[None]:
        """Yields whenever the archive may have changed."""
        self._prepare()
        archive, loop, stage = self.archive, self.loop, 0
        identity = resuming.identity(archive, self.episodes, self.given)
        if checkpoint and (
            saved := resuming.restored(checkpoint, identity, archive, loop, self.space)
        ):
            stage, self._evaluator.steps = saved
            self._resumed_steps = self._evaluator.steps
        yield
        stages: list[Callable[[], Iterable[None] | None]] = [
            self._add_starts,
            lambda: loop.explore(_RACED_AT),
            lambda: self._race(learner),
            lambda: loop.explore(EXPLORED),
            loop.confirm,
            loop.polish,
        ]

        def save(stage: int) -> None:
            if checkpoint is not None:
                checkpoint.save(
                    resuming.state(identity, stage, self._evaluator.steps, archive, loop)
                )

        if self._protection and self._protection.leaves_nothing:
            return
        for number, run in list(enumerate(stages))[stage:]:
            self.episodes.begin(f"stage {number}")
            for _ in run() or ():
                save(number)
                yield
            save(number + 1)
            yield
        if self.space is None:
            self.episodes.begin("tidying")
            tidy(archive, self.episodes, self.budget)
        yield

    def _prepare(self) -> None:
        """Plays random actions, the best constant and the given policy."""
        episodes, settings = self.episodes, self._settings
        archive = self.archive = Archive(episodes, self._sizes, self.budget)
        self.loop = Loop(archive, episodes, self._candidates, self.budget, self.space)
        if self.given is not None:
            archive.given = archive.validate(self._free_part(self.given), "given")
        random = archive.sample(RandomController(self._evaluator.task))
        self._constraints.check_reported(random, self._evaluator.task)
        archive.random_returns, episodes.length = random.returns, random.steps / len(random.returns)
        tuned = best_constant(episodes, random, self.budget / 30, self._candidates, settings)
        played = archive.sample(constant := tuned.centre)
        if archive.given is None:
            archive.count = archive.affordable_count(played.steps / len(played.returns))
        archive.constant = archive.entry(constant, "constant", measures_of(played))
        archive.entries = [archive.given] if archive.given else []
        is_fixed = settings.polish_only or self._protection
        if not archive.given or (not is_fixed and self._may_do(archive.constant, archive.given)):
            archive.constant = archive.completed(archive.constant)
            archive.constant.tuned = tuned
            archive.entries.append(archive.constant)

    def _may_do(self, constant: Entry, given: Entry) -> bool:
        """Whether the constant could turn out to meet the goal."""
        settings = self._settings
        is_enough = settings.min_return is not None and constant.mean >= settings.min_return
        is_forced = settings.max_terms is not None and settings.max_terms <= constant.size.terms
        return is_enough or is_forced or not self.archive.is_clear_gain(given, constant, errors=3)

    def _widened(self, policy: TreePolicy) -> TreePolicy:
        """With every signal that the search may take up."""
        return policy.with_schema(self._candidates.added_to(policy.schema))

    def _free_part(self, policy: TreePolicy) -> TreePolicy:
        """Without what guards decide, or what a person's comments protect."""
        if self.space is not None:
            return policy
        constraints, is_a_persons = self._constraints, policy.provenance.method is None
        if constraints.guards is not None:
            constraints.guards = constraints.guards.closest_to(policy)
            policy = constraints.guards.strip(policy)
        if is_a_persons:
            played = self.episodes.record([policy], self.archive.count)[0]
            protection = Protection(policy, played.encoded(policy.schema))
            if protection.keeps_anything:
                self._protection, self.episodes.complete = protection, protection.complete
                return protection.free
        return policy if self._settings.polish_only else in_smaller_form(clean(policy))

    def _add_starts(self) -> None:
        archive, starts = self.archive, self.loop.starts
        if archive.given is not None:
            if not self._settings.polish_only:
                archive.given.policy = self._widened(archive.given.policy)
            self._add_with_students(archive.given)
            return
        plain = archive.constant.policy
        wide, moves = self._widened(plain), ["grow"] * _GROWN_STARTS
        if not plain.schema.actions.is_choice.all():
            moves += ["errors"] * ("error" in self._candidates.kinds(wide.schema)) + ["features"]
        archive.entries = []
        for number, move in enumerate(moves, 1):
            starts[name := f"grown {number}"] = Start(move)
            policy = plain if number == 1 else wide  # So that a signal has to beat doing without.
            tuned = archive.constant.tuned and archive.constant.tuned._replace(centre=policy)
            archive.file(
                dataclasses.replace(archive.constant, policy=policy, start=name, tuned=tuned)
            )

    def _add_with_students(self, teacher: Entry) -> None:
        archive, episodes, starts = self.archive, self.episodes, self.loop.starts
        starts[teacher.start] = Start("polish")
        if self._settings.polish_only:
            return
        episodes.length = teacher.length
        states, end = (
            episodes.visit(teacher.policy, self.budget / 50),
            episodes.spent + self.budget / 6,
        )
        for number, student in enumerate(students(teacher.policy, self._sizes, states, end), 1):
            starts[name := f"{teacher.start} {number}"] = Start("polish")
            archive.file(archive.validate(student, name))

    def _race(self, learner: Learner | None) -> None:
        """The learner has a trial, and the rest of its budget if grown rules are not well ahead."""
        archive = self.archive
        grown = archive.goal().chosen
        has_gained = archive.is_clear_gain(grown, archive.constant)
        # Its steps cost a thousand of a compiled simulator's, so there it is only a last resort.
        is_too_slow = has_gained and self._evaluator.backend_kind == "compiled"
        if learner is None or archive.is_perfect(grown) or is_too_slow:
            return
        if not (trial := learner(_LEARNERS_TRIAL)):
            return
        learned = archive.validate(self._widened(trial[0]), "dtsemnet")
        if has_gained and archive.merit(learned) < (
            -grown.violation.amount,
            grown.mean - _STILL_LEARNING * archive.lead,
        ):
            return
        archive.file(
            learned := archive.validate(
                self._widened(clean((learner(1.0) or trial)[0])), "dtsemnet"
            )
        )
        if archive.merit(learned) > archive.merit(grown):
            self._add_with_students(learned)

    def finished(self, entry: Entry) -> Entry:
        """As it is saved: complete, guarded and proved."""
        policy = self.episodes.complete(entry.policy)
        if self._protection is not None:
            policy = self._protection.with_comments(policy)
        if self.given is not None:
            policy = (
                self.given
                if self.space is None and entry is self.archive.given and self._settings.polish_only
                else policy
            )
            policy = (
                policy
                if self.space
                else dataclasses.replace(policy, provenance=self.given.provenance)
            )
        policy = self._constraints.finished(policy)
        if not self._settings.polish_only:
            policy = in_smaller_form(policy).without_unread_signals()
        return dataclasses.replace(entry, policy=policy)

    def outcome(self, chosen: Entry, *, interrupted: bool) -> Outcome:
        archive, settings, given = self.archive, self._settings, self.given
        after = self.finished(chosen)
        unmet = [
            f"The best policy found does not keep this limit with a margin: {limit}."
            for limit in chosen.violation.limits
        ]
        if settings.min_return is not None and chosen.mean < settings.min_return:
            unmet.append(
                f"Its validation return is {chosen.mean:.6g}, below {settings.min_return:g}."
            )
        is_a_persons = given is not None and given.provenance.method is None and self.space is None
        return Outcome(
            after.policy,
            self._evaluator.steps,
            interrupted,
            before=archive.given and self.finished(archive.given),
            after=after,
            min_return=archive.goal().min_return,
            unmet=(*unmet, *self._sizes.unmet(after.policy)),
            frontier=tuple(map(self.finished, archive.frontier(chosen)))
            if settings.frontier
            else (),
            changed_tests=tuple(changed_tests(given, after.policy))
            if given and is_a_persons
            else (),
            resumed_steps=self._resumed_steps,
            start=None if given else "dtsemnet" if chosen.start.startswith("dtsemnet") else "grow",
            constant_return=archive.constant.mean,
            random_return=float(archive.random_returns.mean()),
            beats_constant=archive.is_clear_gain(chosen, archive.constant, errors=2),
        )
