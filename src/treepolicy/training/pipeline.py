"""The stages of a run, each of which can be entered again after an interruption."""

import contextlib
import dataclasses
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.callbacks import BaseCallback
from threadpoolctl import threadpool_limits

from treepolicy.checkpoints import CheckpointFile
from treepolicy.controllers.resolver import resolve_controller, resolve_teacher
from treepolicy.distillation.dagger import Dagger, Student
from treepolicy.distillation.state import State
from treepolicy.distillation.teacher_quality import compare_with_teacher
from treepolicy.documents import format_yaml
from treepolicy.environments.baselines import RandomController
from treepolicy.environments.loading import read_policy
from treepolicy.environments.seeds import evaluation_seeds
from treepolicy.environments.task import Task
from treepolicy.files import write_file
from treepolicy.language.precision import narrow_ranges
from treepolicy.policy import Controller, TreePolicy
from treepolicy.progress import progress
from treepolicy.rollouts.candidates import SharedEpisodes
from treepolicy.rollouts.constraints import Constraints
from treepolicy.rollouts.episodes import STEPS, Episodes
from treepolicy.rollouts.evaluation import Evaluation
from treepolicy.rollouts.evaluator import Evaluator, Resources
from treepolicy.rollouts.objective import Objective
from treepolicy.rollouts.testing import evaluate_all
from treepolicy.search import JournalledEvaluator, simplify_policy
from treepolicy.training import warm_start
from treepolicy.training.commands import code_flags, command_line
from treepolicy.training.curve import Curve, describe_kept
from treepolicy.training.model import TrainingModel
from treepolicy.training.recipes import Recipe, recipe_keys
from treepolicy.training.reinforcement import ReinforcementLearning
from treepolicy.training.run_folder import RunFolder, RunRecord, file_name, write_json
from treepolicy.verification.requirements.reading import read_requirements
from treepolicy.verification.requirements.scenario_env import in_scenarios

_SHARE_OF_TERMS_TO_TRY = 0.6


@dataclass
class Pipeline:
    folder: RunFolder
    record: RunRecord
    recipe: Recipe
    task: Task
    teacher: Controller | None
    init: TreePolicy | None
    resources: Resources
    quiet: bool
    callbacks: Sequence[BaseCallback] = ()

    def __post_init__(self) -> None:
        schema = (self.init or self.task).schema
        self._requirements = read_requirements(schema, recorded=self.record.provenance.requirements)
        self._constraints = Constraints(self._requirements, schema)
        if self.init is not None and (guards := self._constraints.guards) is not None:
            self._constraints.guards = guards.closest_to(self.init)
            self.init = self._constraints.guards.strip(self.init)

    def _evaluator(self) -> Evaluator:
        return Evaluator(self.task, self.resources, self._constraints)

    def run(self) -> None:
        try:
            with _one_thread():
                self._run()
        except KeyboardInterrupt:
            kept = "Nothing has been learned yet"
            if self.folder.policy.exists():
                self.folder.write_policy(read_policy(self.folder.policy))
                kept = f"The best policy so far is {self.folder.policy}"
            command = command_line(
                "train", resume=self.folder.path, **code_flags(self.task.environment)
            )
            raise KeyboardInterrupt(f"Interrupted. {kept}. Continue with: {command}") from None

    def _run(self) -> None:
        if self.record.stage == "teacher":
            folder = RunFolder(self.folder.teacher)
            write_file(
                folder.recipe, format_yaml(recipe_keys(self.recipe, "mlp", has_teacher=False))
            )
            steps = self._reinforce(folder, "Training the teacher", is_tree=False)
            self._enter("learning", teacher=sum(steps.values()))
        if self.teacher is None and self.folder.teacher.exists():
            self.teacher = resolve_teacher(self.folder.teacher, self.task)
        if self.record.stage == "learning":
            is_tree = self.record.policy != "mlp"
            steps = (
                self._distil()
                if self.teacher
                else self._reinforce(self.folder, "Learning", is_tree=is_tree)
            )
            if is_tree:
                read_policy(self.folder.policy).with_provenance(env_steps=steps["learning"]).save(
                    self.folder.unsimplified
                )
            self._enter("simplifying", **steps)
        self._finish(self._test(None if self.record.policy == "mlp" else self._simplify()))

    @property
    def _seed(self) -> int:
        return self.record.provenance.seed or 0

    def _enter(self, stage: str, **env_steps: int) -> None:
        update = {"stage": stage, "env_steps": self.record.env_steps | env_steps}
        self.record = self.record.model_copy(update=update)
        self.folder.write_record(self.record)

    def _keep(self, policy: TreePolicy) -> None:
        self._save(self._constraints.finished(policy))

    def _save(self, policy: TreePolicy) -> None:
        teacher = self.teacher.name if self.teacher else self.record.provenance.teacher
        provenance = dataclasses.replace(self.record.provenance, teacher=teacher)
        policy = dataclasses.replace(policy, provenance=provenance)
        policy.without_unread_signals().save(self.folder.policy)

    def _note_ranges(self, ranges: dict[str, tuple[float, float]]) -> None:
        provenance = dataclasses.replace(self.record.provenance, narrow_ranges=ranges)
        self.record = self.record.model_copy(update={"provenance": provenance})

    def _curve(self, folder: RunFolder) -> contextlib.closing[Curve]:
        log = self.record.tensorboard_log
        run = folder.path.absolute().relative_to(self.folder.path.absolute().parent)
        events = None if log is None else Path(log, file_name(self.task.environment.name), run)
        return contextlib.closing(Curve(folder.curve, events))

    def _reinforce(self, folder: RunFolder, title: str, *, is_tree: bool) -> dict[str, int]:
        with (
            self._evaluator() as evaluator,
            progress(title, self.recipe.n_timesteps, quiet=self.quiet) as advance,
        ):
            player = self.init or RandomController(self.task)
            # Guards and penalties act on single environments.
            constraints = self._constraints
            is_free = constraints.guards is None and not constraints.limits
            is_trusted = is_free and evaluator.trust_vector_env(player, self._seed)
            evaluator.release_environments()
            agent = TrainingModel(
                evaluator.task,
                self.recipe,
                seed=self._seed,
                is_tree=is_tree,
                init=self.init,
                device=self.record.device,
                attempt=len(folder.curve.read_bytes().split()) if folder.curve.exists() else 0,
                vector=self.resources.vector if is_trusted else None,
                constraints=constraints,
            )
            if self.record.keep_terms:
                warm_start.keep_terms(agent.model)
            agent.callbacks += self.callbacks
            with self._curve(folder) as curve:
                return ReinforcementLearning(
                    agent, self.recipe, folder, curve, self._keep, evaluator, self._seed
                ).run(advance)

    def _distil(self) -> dict[str, int]:
        assert self.teacher is not None
        checkpoint, settings = CheckpointFile(self.folder.checkpoint), self.recipe.distillation
        student = Student(self.record.policy, self.recipe.max_splits, self.recipe.depth)
        saved = checkpoint.load()
        with (
            self._curve(self.folder) as curve,
            self._evaluator() as evaluator,
            progress("Distilling, round", settings.rounds, quiet=self.quiet) as advance,
        ):
            dagger = Dagger(self.teacher, evaluator, student, settings, self._seed)
            for state in dagger.rounds(State.from_arrays(saved) if saved else None):
                if state.is_best:
                    self._note_ranges(narrow_ranges(state.latest.schema, state.dataset.x))
                    self._keep(state.latest)
                curve.add(state.env_steps, *state.validation)
                checkpoint.save(state.to_arrays())
                advance(state.rounds, describe_kept(state.best_returns))
        return {"learning": evaluator.steps}

    def _simplify(self) -> TreePolicy:
        policy = read_policy(self.folder.unsimplified)
        if not self.record.simplify:
            return policy
        with JournalledEvaluator(
            self.task, self.resources, self._constraints, journal=self.folder.journal
        ) as evaluator:
            settings = self.recipe.simplification
            outcome = simplify_policy(
                policy, evaluator, settings, seed=self._seed, on_best=self._save, quiet=self.quiet
            )
        if outcome.interrupted:
            raise KeyboardInterrupt
        for goal in outcome.unmet:
            warnings.warn(goal, stacklevel=1)
        self._enter("simplifying", simplification=outcome.env_steps)
        if self.init is not None and self._validates_worse(outcome.policy, self.init):
            return policy
        simplified = dataclasses.replace(outcome.policy, provenance=policy.provenance)
        return simplified.without_unread_signals()

    def _validates_worse(self, policy: TreePolicy, other: TreePolicy) -> bool:
        count = self._constraints.enough_episodes(self.recipe.validation_episodes)
        with self._evaluator() as evaluator:
            shared = SharedEpisodes(
                evaluator, self._constraints.seeds(self._seed, "validation", count)
            )
            ours, theirs = (shared.complete(shared.enter(one)) for one in (policy, other))
        return (ours.violation.amount, theirs.mean) > (theirs.violation.amount, ours.mean)

    def _test(self, policy: TreePolicy | None) -> dict[str, Any]:
        """Of the tree after and before simplifying, and of its teacher; or of the MLP."""
        seeds, scenarios = evaluation_seeds(self.record.test_episodes), self._requirements.scenarios
        if policy is None:
            players = [resolve_teacher(self.folder.path, self.task)]
        else:
            trees = [policy, *[read_policy(self.folder.unsimplified)] * self.record.simplify]
            players = [resolve_controller(tree, self.task, name="test") for tree in trees]
        total = (len(players) + (self.teacher is not None)) * len(seeds) * len(scenarios)
        with (
            Evaluator(self.task, self.resources) as evaluator,
            progress("Testing", total, quiet=self.quiet) as advance,
        ):
            evaluator.on_episodes = lambda: advance(evaluator.episodes)
            tests = evaluate_all(players, evaluator, seeds, self._requirements)
            final, learned = tests[0], tests[-1]
            result = _figures(final) | final.requirements_dict()
            if final.policy is None or learned.policy is None:
                return result
            learned.policy.save(self.folder.unsimplified)
            self.folder.write_policy(final.policy)
            if self.record.simplify:
                result["unsimplified"] = _figures(learned)
            if self.teacher is not None:
                taught, teacher = [], self._constraints.guarded(self.teacher)
                for scenario in scenarios:
                    evaluator.task = in_scenarios(self.task, [scenario])
                    taught.append(evaluator.play(teacher, seeds, STEPS))
                result["teacher"] = compare_with_teacher(
                    final.policy, self.teacher, Episodes.join(taught)
                )
        return result

    def _finish(self, result: dict[str, Any]) -> None:
        run = {"env": self.task.environment.name, "policy": self.record.policy, "seed": self._seed}
        write_json(self.folder.evaluation, run | result | {"env_steps": self.record.env_steps})
        self.record = self.record.model_copy(update={"longer_search": self._longer_search(result)})
        self._enter("finished")
        self.folder.tidy()

    def _longer_search(self, result: dict[str, Any]) -> dict[str, Any] | None:
        """The flags of a `simplify` that is worth a try."""
        is_perfect = Objective(self.task.best_return).is_perfect(np.array(result["returns"]))
        if not self.record.simplify or is_perfect or result.get("n_terms", 0) < 2:
            return None
        terms = round(_SHARE_OF_TERMS_TO_TRY * result["n_terms"])
        return {"max_terms": terms, **code_flags(self.task.environment)}


def _figures(evaluation: Evaluation) -> dict[str, Any]:
    data = evaluation.to_dict()
    kept = ("mean_return", "std_return", "interval", "episodes", "returns")
    return {key: data[key] for key in kept} | evaluation.size


@contextlib.contextmanager
def _one_thread() -> Iterator[None]:
    """Faster for networks this small, and the same seed gives the same rules on any core count."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with threadpool_limits(1):
            yield
    finally:
        torch.set_num_threads(threads)
