"""Plays episodes one at a time, in this process or in workers."""

import dataclasses
import math
import pickle
import time
import uuid
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future, wait
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from treepolicy.environments.adapter import snapshot
from treepolicy.environments.environment import Env, Environment, time_limit
from treepolicy.environments.masks import MASK_KEY, ActionMask
from treepolicy.environments.seeds import own_generators, seed_generators
from treepolicy.environments.user_code import describe_failure, failing_as
from treepolicy.environments.wrappers import layers_of
from treepolicy.errors import EnvError, InputError, TeacherError, TreePolicyError
from treepolicy.policy import Controller, Floats, TreeController, TreePolicy
from treepolicy.policy.effects import moments
from treepolicy.rollouts.episodes import RETURNS_ONLY, Episodes, Recorder, Recording, read_measure
from treepolicy.rollouts.executor import Executor

MAX_EPISODE_STEPS = 100_000
_NUMBERS_AT_ONCE, _MEASURES_AT_ONCE = 1_024, 200

BATCHES_PER_WORKER = 4
# What a pool takes to start, for a call, and for each job of it.
_START_SECONDS, _CALL_SECONDS, _JOB_SECONDS = 3.0, 0.01, 0.001


def play(
    controller: Controller, env: Env, seeds: Iterable[int], recording: Recording = RETURNS_ONLY
) -> Episodes:
    """Play one episode for each seed. It also seeds the global generators."""
    recorder, counter = Recorder(recording, list(seeds)), None
    if recording.visits and controller.policy is not None:
        controller = counter = _VisitCounter(controller, controller.policy)
    is_masked = any(isinstance(layer, ActionMask) for layer in layers_of(env))
    limit = max(time_limit(env) or 0, MAX_EPISODE_STEPS)
    for episode in range(len(recorder.seeds)):
        _play_episode(controller, env, limit, is_masked, recorder, episode)
    (episodes,) = recorder.episodes()
    return episodes if counter is None else counter.added_to(episodes)


def _play_episode(
    controller: Controller, env: Env, limit: int, is_masked: bool, recorder: Recorder, episode: int
) -> None:
    seed = int(recorder.seeds[episode])
    seed_generators(seed)
    controller.reset(seed)
    act, advance, keeps_steps = controller.act, env.step, recorder.keeps_steps
    measures: list[tuple[str, list[float]]] = [(key, []) for key in recorder.measures]
    total, step, rows = 0.0, 0, []
    try:
        observation, info = env.reset(seed=seed)
        for step in range(1, limit + 1):  # noqa: B007  # It is read after the loop.
            mask = info[MASK_KEY] if is_masked else None
            seen = snapshot(observation) if keeps_steps else None
            action = act(observation, mask) if is_masked else act(observation)
            observation, reward, terminated, truncated, info = advance(action)
            reward = float(reward)
            if not math.isfinite(reward):
                raise InputError(f"The reward is {reward}; it must be finite.")
            total += reward
            for key, values in measures:
                if len(values) == _MEASURES_AT_ONCE:
                    _hand_over(values, key, recorder, episode)
                value: Any = info.get(key)
                is_plain = type(value) is float and value == value  # This runs at every step.
                values.append(value if is_plain else read_measure(info, key))
            if keeps_steps:
                rows.append((seen, action, reward, mask))
            if terminated or truncated:
                break
        else:
            raise never_ended(limit)
    except InputError as error:
        raise EnvError(f"At step {step} of the episode with seed {seed}: {error}") from error
    except (TreePolicyError, MemoryError):
        raise
    except Exception as error:
        cause = describe_failure(error)
        raise EnvError(f"Step {step} of the episode with seed {seed} failed: {cause}") from error
    recorder.returns[episode], recorder.lengths[episode] = total, step
    for key, values in measures:
        _hand_over(values, key, recorder, episode)
        recorder.keys_seen.update(info)
    if keeps_steps:
        *columns, masks = zip(*rows, strict=True)
        recorder.keep([episode] * step, *columns, masks if is_masked else ())


def _hand_over(values: list[float], key: str, recorder: Recorder, episode: int) -> None:
    """A few at a time, so that memory does not grow with an episode's length."""
    numbers = np.array(values)
    recorder.measure(key, np.full(len(numbers), episode), numbers, ~np.isnan(numbers))
    values.clear()


def never_ended(limit: int) -> EnvError:
    return EnvError(
        f"An episode had not ended after {limit:,} steps. Set a limit with --max-episode-steps."
    )


class _VisitCounter(Controller):
    """Acts as the controller of `policy` does, and counts its edges, its readings and its faults.

    Splits are numbered one graph after another.
    """

    def __init__(self, controller: Any, policy: TreePolicy) -> None:
        self.name, self.actions, self._policy = controller.name, controller.actions, policy
        self._controller = controller
        # One that computes in another arithmetic is followed by one that shows its `x`.
        self._tree = controller if isinstance(controller, TreeController) else policy.controller()
        self._may_fall_back = policy.fallback is not None or bool(policy.provenance.requirements)
        self._visits, self._faults = np.zeros((policy.n_splits, 2), np.int64), Counter[str]()
        self._moments = moments(policy, np.empty((0, len(policy.schema.columns))))
        self._x, self._inputs = array("d"), array("d")  # Row after row, in the least memory.
        self._extremes: list[Floats] = []

    def reset(self, seed: int = 0) -> None:
        self._controller.reset(seed)
        self._tree.reset(seed)

    def act(self, observation: Any, mask: Any = None) -> Any:
        action = self._controller.act(observation, mask)
        if self._tree is not self._controller:
            self._tree.act(observation, mask)
            self._tree.record(action)
        if self._may_fall_back and self._controller.status == "fallback":
            self._faults[self._controller.faulty_input or "a computed value"] += 1
        else:
            self._x.fromlist(self._tree.x)
        inputs = self._tree.inputs or self._policy.schema.flatten(observation).tolist()
        self._inputs.fromlist(inputs)
        if len(self._inputs) + len(self._x) >= _NUMBERS_AT_ONCE:
            self._count()
        return action

    def added_to(self, episodes: Episodes) -> Episodes:
        self._count()
        sums: Any = {"visits": self._visits, "moments": self._moments, "faults": self._faults}
        return dataclasses.replace(episodes, **sums, extremes=self._extremes)

    def _count(self) -> None:
        schema = self._policy.schema
        if self._x:
            x = np.reshape(self._x, (-1, len(schema.columns)))
            self._visits += np.concatenate([graph.edge_visits(x) for graph in self._policy.graphs])
            self._moments += moments(self._policy, x)
        if self._inputs:
            seen = np.vstack(
                [np.reshape(self._inputs, (-1, len(schema.features))), *self._extremes]
            )
            self._extremes = [np.fmin.reduce(seen), np.fmax.reduce(seen)]
        self._x, self._inputs = array("d"), array("d")


class EpisodeBatch(NamedTuple):
    """With `needs_fresh_env`, it does not play where earlier jobs have played."""

    environment: Environment
    controller: Controller
    seeds: Sequence[int]
    recording: Recording
    needs_fresh_env: bool = False


class InProcess:
    """Keeps one environment open, until a job asks for another."""

    def __init__(self) -> None:
        self._env: Env | None = None
        self._made_from = ""

    @property
    def workers(self) -> int:
        return 1

    def run(self, jobs: Sequence[EpisodeBatch]) -> Iterator[Episodes]:
        """The result of each job, in their order."""
        with own_generators():
            yield from map(self._play, jobs)

    def _play(self, job: EpisodeBatch) -> Episodes:
        if job.needs_fresh_env or job.environment.token != self._made_from:
            InProcess.release_environments(self)
        if self._env is None:
            self._env, self._made_from = job.environment.make(), job.environment.token
        return play(job.controller, self._env, job.seeds, job.recording)

    def release_environments(self) -> None:
        """Later jobs get new ones."""
        if self._env is not None:
            self._env.close()
            self._env = None

    def close(self) -> None:
        self.release_environments()


class Distributed(InProcess):
    """Sends jobs to workers where that saves time, which changes no result.

    A cluster gets every job, and a pool that the user asked for gets at least the first call's.
    With `workers=None`, the pool starts once it pays, if the environment can be played there.
    """

    def __init__(self, workers: int | None, scheduler: str | None) -> None:
        super().__init__()
        self._executor, self._owner = Executor(workers, scheduler), uuid.uuid4().hex
        self._is_cluster, self._is_asked = scheduler is not None, workers is not None
        self._episode_seconds: float | None = None
        self._seconds_lost = 0.0
        self._trial: Future[Any] | None = None

    @property
    def workers(self) -> int:
        return self._executor.workers

    def run(self, jobs: Sequence[EpisodeBatch]) -> Iterator[Episodes]:
        with own_generators():
            while jobs and not self._is_worth_sending(jobs):
                started, episodes = time.perf_counter(), self._play(jobs[0])
                self._episode_seconds = (time.perf_counter() - started) / len(jobs[0].seeds)
                self._seconds_lost += max(self._seconds_saved(jobs), 0) / len(jobs)
                jobs = jobs[1:]
                yield episodes
        if jobs:
            yield from self._send(jobs)

    def _seconds_saved(self, jobs: Sequence[EpisodeBatch]) -> float:
        here = (self._episode_seconds or 0) * len(jobs) * len(jobs[0].seeds)
        there = here / min(self.workers, len(jobs)) + _CALL_SECONDS + _JOB_SECONDS * len(jobs)
        return here - there

    def _is_worth_sending(self, jobs: Sequence[EpisodeBatch]) -> bool:
        if self._is_cluster or (self._is_asked and self._episode_seconds is None):
            return True
        if (saved := self._seconds_saved(jobs)) <= 0 or self._is_asked:
            return saved > 0
        if self._trial is None:
            repays_the_start = self._seconds_lost + saved >= _START_SECONDS
            # One simulator outside this process would be shared by all the workers.
            if not (repays_the_start and jobs[0].environment.allows_copies()):
                return False
            trial = jobs[0]._replace(seeds=jobs[0].seeds[:1])
            self._trial = self._executor.submit(run_in_worker, self._owner, [trial])
        # Playing goes on here while the workers start.
        return (self._trial.done() or saved > _START_SECONDS) and not self._trial.exception()

    def _send(self, jobs: Sequence[EpisodeBatch]) -> Iterator[Episodes]:
        size = math.ceil(len(jobs) / (BATCHES_PER_WORKER * self.workers))
        name = jobs[0].environment.name
        try:
            batches = [jobs[start : start + size] for start in range(0, len(jobs), size)]
            futures = [self._executor.submit(run_in_worker, self._owner, one) for one in batches]
            for future in futures:
                if isinstance(future.exception(), pickle.PicklingError):
                    wait(futures)  # Or the pool prints a traceback of its own as it is closed.
                played, self._episode_seconds = future.result()
                yield from played
        except TreePolicyError:
            raise
        except Exception as error:
            for job in jobs:  # The error does not say which part of a job is at fault.
                problem = f"'{job.controller.name}' cannot be sent to another process"
                with failing_as(TeacherError, f"{problem}. Use --workers 1 and no --scheduler"):
                    cloudpickle.dumps(job.controller)
            if self._is_cluster:
                raise EnvError(
                    f"The cluster could not play {name}: {describe_failure(error)} "
                    "Its workers need treepolicy and the environment's packages."
                ) from error
            if not isinstance(error, BrokenExecutor | pickle.PicklingError):
                raise
            raise EnvError(
                f"{name} cannot be sent to a worker process, or crashed in one "
                f"({type(error).__name__}). Try again with --workers 1."
            ) from error

    def release_environments(self) -> None:
        super().release_environments()
        self._executor.run_on_the_cluster(close_in_worker, self._owner)
        self._owner = uuid.uuid4().hex

    def close(self) -> None:
        self.release_environments()
        self._executor.close()


# In a worker: its open environment, by the evaluator that it belongs to.
_open: dict[str, InProcess] = {}


def run_in_worker(owner: str, jobs: Sequence[EpisodeBatch]) -> tuple[list[Episodes], float]:
    """With the seconds that an episode took."""
    for other in _open.keys() - {owner}:
        close_in_worker(other)
    started = time.perf_counter()
    played = list(_open.setdefault(owner, InProcess()).run(jobs))
    return played, (time.perf_counter() - started) / sum(len(job.seeds) for job in jobs)


def close_in_worker(owner: str) -> None:
    _open.pop(owner, InProcess()).close()
