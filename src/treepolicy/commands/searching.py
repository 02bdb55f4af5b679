"""What `simplify` and `tune` share: a search that keeps its best policy on disk."""

import dataclasses
import hashlib
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from treepolicy.checkpoints import CheckpointFile
from treepolicy.commands.load import is_stored_in
from treepolicy.commands.options import SearchOptions
from treepolicy.documents import validate
from treepolicy.environments.loading import load_with_task
from treepolicy.environments.seeds import check_seed, evaluation_seeds
from treepolicy.errors import ExitCode
from treepolicy.files import allow_reading_output, hidden_beside, write_file
from treepolicy.policy import TreePolicy
from treepolicy.rollouts.constraints import Constraints
from treepolicy.rollouts.evaluation import Evaluation
from treepolicy.rollouts.evaluator import Evaluator, Resources
from treepolicy.rollouts.testing import evaluate_all
from treepolicy.search import ParameterSpace, SearchOutcome, SearchSettings, run_search
from treepolicy.training.callbacks import Callbacks


class SavedSearch:
    """Its best policy is in the file `path`, and it resumes from a hidden folder beside that.

    A search in place replaces its own input, so the folder keeps that too. `start` is read from
    `source`, which is the kept original if the file still holds what that search wrote.
    """

    def __init__(self, request: SearchOptions, source: Any, path: Path | None) -> None:
        self._request, self._path, self.source = request, path, source
        self._checkpoint, self._is_in_place = None, False
        if path and (path.is_file() or not path.exists()):  # /dev/null has nothing to resume.
            folder = hidden_beside(path, ".search")
            self._original = folder / f"original{path.suffix}"
            self._written = CheckpointFile(folder / "written.npz")
            self._checkpoint = CheckpointFile(folder / "search.npz")
            self._is_in_place = is_stored_in(source, path)
            if self._is_in_place:
                allow_reading_output()
                self.source = self._original if self._is_own_work(path.read_bytes()) else source
        self.start, self.task = load_with_task(self.source, request.env, **request.env_options)
        self.requirements = request.read_requirements(self.task, self.start)

    def run(
        self,
        start: TreePolicy | ParameterSpace,
        constraints: Constraints,
        save: Callable[[TreePolicy], None],
    ) -> tuple[SearchOutcome, Evaluation | None]:
        """`save` gets each best policy so far. The last is tested, unless that is left out."""
        request, task, required = self._request, self.task, self.requirements
        given = {name: value for name, value in request.values().items() if value is not None}
        goals = {name: given[name] for name in SearchSettings.model_fields if name in given}
        settings = validate(SearchSettings, goals, source="The search")
        check_seed(request.seed)
        seeds, callbacks = evaluation_seeds(request.test_episodes), Callbacks(request.callback)
        callbacks.check(learns=False)
        with Evaluator(task, request.resources(task, required), constraints) as evaluator:
            outcome = run_search(
                start,
                evaluator,
                settings,
                seed=request.seed,
                checkpoint=self._checkpoint,
                on_best=save,
                callback=callbacks.on_round,
                quiet=request.quiet,
            )
        save(outcome.policy)
        if outcome.interrupted or not request.test:
            return outcome, None
        try:
            where = Resources(scheduler=request.scheduler)
            return outcome, evaluate_all(
                [outcome.policy], task, required, seeds, resources=where, quiet=request.quiet
            )[0]
        except KeyboardInterrupt:
            return dataclasses.replace(outcome, interrupted=True), None

    def write(self, content: bytes) -> None:
        if self._path is None:
            return
        if self._is_in_place:
            if not self._is_own_work(held := self._path.read_bytes()):
                write_file(self._original, held)
                shutil.copymode(self._path, self._original)
            # Both, since a kill may come before or after the file is replaced.
            self._written.save({"digests": [digest(held), digest(content)]})
        write_file(self._path, content)

    def finish(self, outcome: SearchOutcome) -> None:
        if self._checkpoint is not None and not outcome.interrupted:
            shutil.rmtree(self._checkpoint.path.parent, ignore_errors=True)

    def _is_own_work(self, content: bytes) -> bool:
        return digest(content) in (self._written.load() or {}).get("digests", ())


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


@dataclass(frozen=True, repr=False)
class SearchResult:
    """`policy` holds its test result, unless the test was left out or the work `interrupted`."""

    policy: TreePolicy
    outcome: SearchOutcome
    evaluation: Evaluation | None
    path: Path | None

    @property
    def interrupted(self) -> bool:
        return self.outcome.interrupted

    @property
    def goal_met(self) -> bool | None:
        """None if the search was interrupted, and so has not said."""
        return None if self.interrupted else not self.outcome.unmet

    @property
    def exit_code(self) -> int:
        if self.interrupted:
            return ExitCode.INTERRUPTED
        if not self.goal_met:
            return ExitCode.NOT_MET
        return self.evaluation.exit_code if self.evaluation else ExitCode.OK

    def to_dict(self) -> dict[str, Any]:
        return {
            "n_splits": self.policy.n_splits,
            "n_terms": self.policy.n_terms,
            "goal_met": self.goal_met,
            "unmet": list(self.outcome.unmet),
            **self._requirements(),
            "interrupted": self.interrupted,
            "env_steps": self.outcome.env_steps,
            "path": self.path and str(self.path),
        }

    def _requirements(self) -> dict[str, Any]:
        """The episodes that chose the policy can show a limit broken, but never kept."""
        if self.evaluation is not None:
            return self.evaluation.requirements_dict()
        is_broken = self.outcome.after and self.outcome.after.violation.amount
        met = {"requirements_met": False if is_broken else None}
        return met if self.policy.provenance.requirements else {}

    def __repr__(self) -> str:
        return str(self)

    def _ending(self) -> Iterator[str]:
        if self.interrupted:
            yield "Interrupted: this is the best policy so far, and it has not been tested."
        if self.path is None:
            return
        if self.interrupted:
            yield "The same command goes on from where it was."
        resumed = self.outcome.resumed_steps
        earlier = f", of which {resumed:,} were played before an interruption" * bool(resumed)
        yield f"Saved {self.path} after {self.outcome.env_steps:,} steps{earlier}."

    def _unmet(self) -> Iterator[str]:
        if unmet := " ".join(self.outcome.unmet):
            yield f"The goal was not met; this is the best policy found. {unmet}"
