"""The stage of `train` that distils a teacher into a tree."""

import os
from collections.abc import Callable
from typing import Any, Protocol

from treepolicy.distillation.dagger import Dagger
from treepolicy.distillation.judging import compare_with_teacher
from treepolicy.distillation.settings import DistillationSettings, Learner
from treepolicy.distillation.state import State
from treepolicy.distillation.students import Student
from treepolicy.distillation.teacher import Teacher
from treepolicy.environments.descriptions import Task
from treepolicy.environments.loading import read_policy
from treepolicy.graph import TreePolicy
from treepolicy.progress import progress

__all__ = ["compare_with_teacher", "distil_stage", "prepare_teacher"]


class Checkpoint(Protocol):
    def load(self) -> dict[str, Any] | None: ...

    def save(self, state: dict[str, Any]) -> None: ...


def prepare_teacher(source: Any, task: Task, *, trust: bool = False) -> Teacher:
    """Any form of teacher, checked against the task. Every refusal happens here."""
    from treepolicy.teachers.sb3 import holds_model, read_teacher

    if isinstance(source, str | os.PathLike) and not holds_model(source):
        source = read_policy(source, task.environment)
    return read_teacher(source, task, trust=trust)


def distil_stage(
    teacher: Teacher,
    task: Task,
    *,
    learner: Learner,
    max_splits: int | None,
    depth: int | None,
    settings: DistillationSettings,
    seed: int,
    checkpoint: Checkpoint,
    on_validation: Callable[[int, TreePolicy, float, bool], None],
    quiet: bool = False,
) -> int:
    """Run DAgger from the checkpoint, if there is one, and give the environment steps used.

    After each round `on_validation` gets the steps so far, that round's student, its mean
    validation return, and whether it is the best yet.
    """
    saved = checkpoint.load()
    resumed = State.from_arrays(saved) if saved else None
    env_steps = resumed.env_steps if resumed else 0
    dagger = Dagger(teacher, task, Student(learner, max_splits, depth), settings, seed)
    with progress("Distilling, round", settings.rounds, quiet=quiet) as advance:
        for state in dagger.rounds(resumed):
            env_steps = state.env_steps
            on_validation(env_steps, state.latest, state.validation_return, state.is_best)
            checkpoint.save(state.to_arrays())
            advance(state.rounds, f"best return {state.best_returns.mean():.1f}")
    return env_steps
