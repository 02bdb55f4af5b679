"""The search as one loop: take a job from the schedule, make a child, validate it, and file it."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Iterator

from treepolicy.checkpoints import CheckpointFile
from treepolicy.environments.baselines import RandomController
from treepolicy.policy import Floats, TreePolicy
from treepolicy.progress import progress
from treepolicy.rollouts.evaluator import Evaluator
from treepolicy.search import resuming
from treepolicy.search.archive import Archive, Entry, measures_of
from treepolicy.search.episodes import SearchEpisodes
from treepolicy.search.moves import Moves
from treepolicy.search.parameters import ParameterSpace
from treepolicy.search.protection import Protection, changed_tests
from treepolicy.search.schedule import EXPLORED, PRICE_OF_DOUBLING, Job, Schedule, Start
from treepolicy.search.settings import SearchSettings
from treepolicy.search.signals import Candidates
from treepolicy.search.starts import MOST_EXCESS, best_constant, students
from treepolicy.search.tidying import tidy
from treepolicy.verification.proofs.cleaning import clean
from treepolicy.verification.proofs.forms import in_smaller_form

# Trains on until a share of its budget is spent. Gives its best policy, or None if it cannot learn
# the task.
Learner = Callable[[float], TreePolicy | None]

_GROWN_STARTS = 3
_RACED_AT = 0.35  # Of the budget.
# At a share of its own budget, how much of the lead the learner may trail by and go on. Grown
# starts that end within `_AGREEMENT` of each other have probably found the best there is.
_LAGS, _LAGS_IF_AGREED, _AGREEMENT = {0.5: 0.5}, {0.2: 0.1, 0.5: 0.0}, 0.03
_LEAST_TIME_LIMIT = 1_000


@dataclasses.dataclass(frozen=True)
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


@dataclasses.dataclass(frozen=True)
class SearchOutcome:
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
) -> SearchOutcome:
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
                return search.outcome(chosen, interrupted=True)
            if given is None:
                raise
            return SearchOutcome(
                evaluator.constraints.finished(given), evaluator.steps, interrupted=True
            )
    assert chosen is not None
    return search.outcome(chosen, interrupted=False)


class Search:
    """Of a `given` policy, of the numbers of a `space`, or from constants."""

    def __init__(
        self,
        given: TreePolicy | None,
        space: ParameterSpace | None,
        evaluator: Evaluator,
        settings: SearchSettings,
        seed: int,
    ) -> None:
        self.given, self.space, self._evaluator, self._settings = given, space, evaluator, settings
        self.episodes = SearchEpisodes(evaluator, seed)
        self.episodes.is_growing = given is None
        self._candidates = Candidates(evaluator.task.schema)
        self._warm_up()
        self.archive = Archive(self.episodes, settings)
        self._schedule = Schedule(self.archive)
        self.n_rounds = self.resumed_steps = 0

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

    def run(self, learner: Learner | None, checkpoint: CheckpointFile | None) -> Iterator[None]:
        """Yields whenever the archive may have changed."""
        self._play_baselines()
        archive, schedule, first = self.archive, self._schedule, 0
        identity = resuming.identity(archive, self.given, self.space)
        if checkpoint and (saved := checkpoint.load()) and saved.get("identity") == identity:
            resuming.restore(saved, schedule, self.space)
            first, self.n_rounds, self.resumed_steps = saved["position"]
            self._evaluator.steps = self.resumed_steps

        def save(stage: int) -> None:
            if checkpoint is not None:
                position = [stage, self.n_rounds, self._evaluator.steps]
                state = resuming.state(schedule, self.space)
                checkpoint.save(state | {"identity": identity, "position": position})

        yield
        if (protection := self.episodes.protection) and protection.leaves_nothing:
            return
        stages: list[Callable[[], Iterable[None] | None]] = [
            self._add_starts,
            lambda: self._rounds(functools.partial(schedule.exploring_job, _RACED_AT)),
            lambda: self._race(learner),
            lambda: self._rounds(functools.partial(schedule.exploring_job, EXPLORED)),
            schedule.confirm,
            lambda: self._rounds(schedule.polishing_job),
            archive.fall_back,
        ]
        for stage in range(first, len(stages)):
            self.episodes.begin(f"stage {stage}")
            for _ in stages[stage]() or ():
                save(stage)
                yield
            save(stage + 1)
            yield
        if self.space is None:
            self.episodes.begin("tidying")
            tidy(archive)
        yield

    def _rounds(self, next_job: Callable[[], Job | None]) -> Iterator[None]:
        archive, episodes = self.archive, self.episodes
        while job := next_job():
            self.n_rounds, before, child = self.n_rounds + 1, episodes.spent, None
            episodes.begin(f"round {self.n_rounds}")
            found = Moves(job, self._schedule, self._candidates).make(self.space)
            if found and (policy := found.policy) != job.parent.policy:
                child = archive.challenge(job.parent, policy, self._margin(job))
            if found and child:
                child.tuned = found.tuned
                archive.file(child)
                if self._keeps_its_tuning(job, child):
                    job.parent.tuned = child.tuned
            self._schedule.record(job, child, episodes.spent - before)
            if self._schedule.needs_new_start(job):
                self._add_grown_start("grow")
            yield

    def _keeps_its_tuning(self, job: Job, child: Entry) -> bool:
        """Small gains hide in validation's noise, so polishing goes on unless it clearly lost."""
        is_polishing = self.given is not None and job.move == "polish"
        return is_polishing and not self.archive.is_clear_gain(job.parent, child, errors=2)

    def _margin(self, job: Job) -> float:
        """How far a child may trail its parent, and still be worth validating."""
        archive = self.archive
        if not job.is_shrinking or archive.is_perfect(job.parent):
            return math.inf if job.move == "cut" else 0.0
        spare = job.parent.mean - archive.goal().min_return
        return max(2 * PRICE_OF_DOUBLING * archive.lead, spare)

    def _play_baselines(self) -> None:
        """The given policy, random actions and the best constant."""
        archive, episodes = self.archive, self.episodes
        if self.given is not None:
            archive.given = archive.validate(self._free_part(self.given), "given")
            archive.entries = [archive.given]
        random = archive.sample(RandomController(self._evaluator.task))
        episodes.constraints.check_reported(random, self._evaluator.task)
        archive.random_return, episodes.length = random.mean, float(random.lengths.mean())
        steps = archive.budget / (100 if self.given else 30)
        tuned = best_constant(archive.sizes, self._candidates, random, steps)
        played = archive.sample(tuned.centre)
        if archive.given is None:
            archive.count = archive.affordable_count(float(played.lengths.mean()))
        archive.constant = archive.entry(tuned.centre, "constant", measures_of(played))
        if archive.given is None or self._constant_may_do(archive.given):
            archive.constant = dataclasses.replace(archive.completed(archive.constant), tuned=tuned)
            archive.entries.append(archive.constant)

    def _constant_may_do(self, given: Entry) -> bool:
        settings, constant = self._settings, self.archive.constant
        if settings.polish_only or self.episodes.protection:
            return False
        is_enough = settings.min_return is not None and constant.mean >= settings.min_return
        is_forced = settings.max_terms is not None and settings.max_terms <= constant.size.terms
        return is_enough or is_forced or not self.archive.is_clear_gain(given, constant, errors=3)

    def _free_part(self, policy: TreePolicy) -> TreePolicy:
        """Without what guards decide, or what a person's comments protect."""
        if self.space is not None:
            return policy
        episodes, constraints = self.episodes, self.episodes.constraints
        if constraints.guards is not None:
            constraints.guards = constraints.guards.closest_to(policy)
            policy = constraints.guards.strip(policy)
        if policy.provenance.method is None:
            played = episodes.record([policy], self.archive.count)[0]
            if (protection := Protection(policy, played.encoded(policy.schema))).keeps_anything:
                episodes.protection = protection
                return protection.free
        return policy if self._settings.polish_only else in_smaller_form(clean(policy))

    def _with_candidates(self, policy: TreePolicy) -> TreePolicy:
        return policy.with_schema(self._candidates.added_to(policy.schema))

    def _add_starts(self) -> None:
        archive = self.archive
        if archive.given is not None:
            if not self._settings.polish_only:
                archive.given.policy = self._with_candidates(archive.given.policy)
            self._add_with_students(archive.given)
            return
        archive.entries = []
        wide, moves = self._with_candidates(archive.constant.policy), ["grow"] * _GROWN_STARTS
        if not wide.schema.actions.is_choice.all():
            moves[-1:] = ["switch", "ratio", "features"]
            moves += ["errors", "gain"] * ("error" in self._candidates.kinds(wide.schema))
        for move in moves:
            self._add_grown_start(move)

    def _add_grown_start(self, move: str) -> None:
        """Some grow without signals, since a signal must beat doing without."""
        constant, starts = self.archive.constant, self._schedule.starts
        is_plain = move == "ratio" or (move == "grow" and len(starts) % 3 == 0)
        policy = constant.policy if is_plain else self._with_candidates(constant.policy)
        starts[name := f"grown {len(starts) + 1}"] = Start(move)
        tuned = constant.tuned and constant.tuned._replace(centre=policy)
        self.archive.file(dataclasses.replace(constant, policy=policy, start=name, tuned=tuned))

    def _add_with_students(self, teacher: Entry) -> None:
        archive, episodes, starts = self.archive, self.episodes, self._schedule.starts
        starts[teacher.start] = Start("polish")
        if self._settings.polish_only:
            return
        episodes.length, end = teacher.length, episodes.spent + archive.budget / 6
        most = MOST_EXCESS * (self._settings.max_terms or math.inf)
        states = episodes.visit(teacher.policy, archive.budget / 50)
        for number, student in enumerate(students(teacher.policy, archive.sizes, states, end), 1):
            starts[name := f"{teacher.start} {number}"] = Start("polish")
            archive.file(entry := archive.validate(student, name))
            # Cutting all the way down takes more rounds than there are.
            if teacher.size.terms > most and archive.is_clear_gain(entry, archive.constant):
                starts.pop(teacher.start, None)

    def _race(self, learner: Learner | None) -> None:
        """The learner trains in stages, for as long as it may still overtake the grown rules."""
        archive, grown = self.archive, self.archive.goal().chosen
        has_gained = archive.is_clear_gain(grown, archive.constant)
        # Its steps cost a thousand of a compiled simulator's, so there it is only a last resort.
        is_too_slow = has_gained and self._evaluator.backend_kind == "compiled"
        if learner is None or archive.is_perfect(grown) or is_too_slow:
            return
        lags = _LAGS_IF_AGREED if self._schedule.starts_agree(_AGREEMENT) else _LAGS
        for share, lag in lags.items():
            if not (trial := learner(share)):
                return
            near = -grown.violation.amount, grown.mean - lag * archive.lead
            if has_gained and archive.merit(archive.validate(trial, "dtsemnet")) < near:
                return
        if not (policy := learner(1.0)):
            return
        policy = self._with_candidates(clean(policy))
        archive.file(learned := archive.validate(policy, "dtsemnet"))
        if archive.merit(learned) > archive.merit(grown):
            self._add_with_students(learned)

    def finished(self, entry: Entry) -> Entry:
        """As it is saved: complete, guarded and proved."""
        policy = self.episodes.complete(entry.policy)
        if (protection := self.episodes.protection) is not None:
            policy = protection.with_comments(policy)
        if self.given is not None and self.space is None:
            policy = dataclasses.replace(policy, provenance=self.given.provenance)
        policy = self.episodes.constraints.finished(policy)
        if not self._settings.polish_only:
            policy = in_smaller_form(policy).played
        return dataclasses.replace(entry, policy=policy)

    def outcome(self, chosen: Entry, *, interrupted: bool) -> SearchOutcome:
        archive, given, after = self.archive, self.given, self.finished(chosen)
        frontier = archive.frontier(chosen) if self._settings.frontier else ()
        is_a_persons = given and given.provenance.method is None and self.space is None
        changed = changed_tests(given, after.policy) if given and is_a_persons else ()
        entries = archive.constant, chosen, *archive.entries  # Tuning may have bettered it.
        constant = max((one for one in entries if not one.policy.n_terms), key=lambda one: one.mean)
        return SearchOutcome(
            after.policy,
            self.episodes.spent,
            interrupted,
            before=archive.given and self.finished(archive.given),
            after=after,
            min_return=archive.goal().min_return,
            unmet=tuple(self._unmet(after)),
            frontier=tuple(map(self.finished, frontier)),
            changed_tests=tuple(changed),
            resumed_steps=self.resumed_steps,
            start=None if given else "dtsemnet" if chosen.start.startswith("dtsemnet") else "grow",
            constant_return=constant.mean,
            random_return=archive.random_return,
            beats_constant=archive.is_clear_gain(chosen, constant, errors=2),
        )

    def _unmet(self, entry: Entry) -> Iterator[str]:
        for limit in entry.violation.limits:
            yield f"The best policy found does not keep this limit with a margin: {limit}."
        if (least := self._settings.min_return) is not None and entry.mean < least:
            yield f"Its validation return is {entry.mean:.6g}, below {least:g}."
        yield from self.archive.sizes.unmet(entry.policy)
