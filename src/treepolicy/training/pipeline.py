"""The stages of a run, each of which can be entered again after an interruption."""

import contextlib
import dataclasses
import functools
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from threadpoolctl import threadpool_limits

from treepolicy.api.show import size_of
from treepolicy.distillation.teacher import Teacher
from treepolicy.documents import format_yaml
from treepolicy.environments.descriptions import Task
from treepolicy.environments.loading import load
from treepolicy.environments.seeds import derived_seeds, evaluation_seeds
from treepolicy.evaluation.measure import measure
from treepolicy.evaluation.play import Actor, Episodes, play
from treepolicy.evaluation.statistics import mean_interval
from treepolicy.files import write_file
from treepolicy.graph import TreePolicy
from treepolicy.progress import counting, progress
from treepolicy.search import simplify_policy
from treepolicy.training.checkpoints import CheckpointFile
from treepolicy.training.commands import command_line
from treepolicy.training.curve import Curve
from treepolicy.training.distilling import compare_with_teacher, distil_stage, prepare_teacher
from treepolicy.training.model import Agent
from treepolicy.training.recipes import Recipe, check_method, recipe_keys
from treepolicy.training.reinforcement import Learning
from treepolicy.training.run_folder import RunFolder, RunRecord, file_name, write_json


@dataclass
class Stages:
    folder: RunFolder
    record: RunRecord
    recipe: Recipe
    task: Task
    teacher: Teacher | None
    init: TreePolicy | None
    quiet: bool

    def run(self) -> None:
        try:
            with _one_thread():
                self._run()
        except KeyboardInterrupt:
            kept = "Nothing has been learned yet"
            if self.folder.policy.exists():
                self.folder.write_policy(load(self.folder.policy))
                kept = f"The best policy so far is {self.folder.policy}"
            made_on = self.task.environment
            file = made_on.reference if ":" in (made_on.reference or "") else None
            command = command_line(
                "train", resume=self.folder.path, env=file, gym_packages=made_on.packages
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
            self.teacher = prepare_teacher(self.folder.teacher, self.task)
        if self.record.stage == "learning":
            is_tree = self.record.policy != "mlp"
            steps = (
                self._distil()
                if self.teacher
                else self._reinforce(self.folder, "Learning", is_tree=is_tree)
            )
            if is_tree:
                load(self.folder.policy).with_provenance(env_steps=steps["learning"]).save(
                    self.folder.unsimplified
                )
            self._enter("simplifying", **steps)
        if self.record.policy == "mlp":
            self._finish(self._test_mlp())
        else:
            self._finish(self._test_trees(self._simplify()))

    @property
    def _seed(self) -> int:
        return self.record.provenance.seed or 0

    def _enter(self, stage: str, **env_steps: int) -> None:
        update = {"stage": stage, "env_steps": self.record.env_steps | env_steps}
        self.record = self.record.model_copy(update=update)
        self.folder.write_record(self.record)

    def _keep(self, policy: TreePolicy) -> None:
        teacher = self.teacher.name if self.teacher else self.record.provenance.teacher
        provenance = dataclasses.replace(self.record.provenance, teacher=teacher)
        dataclasses.replace(policy, provenance=provenance).save(self.folder.policy)

    def _curve(self, folder: RunFolder) -> contextlib.closing[Curve]:
        log = self.record.tensorboard_log
        run = folder.path.absolute().relative_to(self.folder.path.absolute().parent)
        events = None if log is None else Path(log, file_name(self.task.environment.name), run)
        return contextlib.closing(Curve(folder.curve, events))

    def _reinforce(self, folder: RunFolder, title: str, *, is_tree: bool) -> dict[str, int]:
        agent = Agent(
            self.task,
            self.recipe,
            seed=self._seed,
            is_tree=is_tree,
            init=self.init,
            device=self.record.device,
            attempt=len(folder.curve.read_bytes().split()) if folder.curve.exists() else 0,
        )
        with self._curve(folder) as curve:
            learning = Learning(agent, self.recipe, folder, curve, self._keep)
            return learning.run(seed=self._seed, title=title, quiet=self.quiet)

    def _distil(self) -> dict[str, int]:
        method = check_method(self.record.policy)
        assert self.teacher is not None and method != "mlp"

        def on_validation(
            curve: Curve, steps: int, policy: TreePolicy, mean: float, is_best: bool
        ) -> None:
            if is_best:
                self._keep(policy)
            curve.add(steps, mean)

        with self._curve(self.folder) as curve:
            steps = distil_stage(
                self.teacher,
                self.task,
                learner=method,
                max_splits=self.recipe.max_splits,
                depth=self.recipe.depth,
                settings=self.recipe.distillation,
                seed=self._seed,
                checkpoint=CheckpointFile(self.folder.checkpoint),
                on_validation=functools.partial(on_validation, curve),
                quiet=self.quiet,
            )
        return {"learning": steps}

    def _simplify(self) -> TreePolicy:
        policy = load(self.folder.unsimplified)
        if not self.record.simplify:
            return policy
        outcome = simplify_policy(
            policy,
            self.task,
            self.recipe.simplification,
            seed=self._seed,
            on_best=self._keep,
            quiet=self.quiet,
        )
        if outcome.interrupted:
            raise KeyboardInterrupt
        for goal in outcome.unmet:
            warnings.warn(goal, stacklevel=1)
        self._enter("simplifying", simplification=outcome.env_steps)
        if self.init is not None and self._validates_worse(outcome.policy, self.init):
            return policy
        return dataclasses.replace(outcome.policy, provenance=policy.provenance)

    def _validates_worse(self, policy: TreePolicy, other: TreePolicy) -> bool:
        seeds = derived_seeds(self._seed, "validation", self.recipe.validation_episodes)
        return self._play(policy.act, seeds).mean < self._play(other.act, seeds).mean

    def _play(self, actor: Actor, seeds: list[int]) -> Episodes:
        with contextlib.closing(self.task.environment.make()) as env:
            return play(actor, env, seeds)

    def _test_trees(self, policy: TreePolicy) -> dict[str, Any]:
        seeds = evaluation_seeds()
        total = len(seeds) * (1 + self.record.simplify)
        with (
            self.task.environment.make() as env,
            progress("Testing", total, quiet=self.quiet) as advance,
        ):
            learned = load(self.folder.unsimplified)
            episodes, unsimplified = measure(learned, env, counting(seeds, advance))
            unsimplified.save(self.folder.unsimplified)
            result = _figures(episodes) | size_of(unsimplified)
            if self.record.simplify:
                episodes, policy = measure(policy, env, counting(seeds, advance, len(seeds)))
                result = _figures(episodes) | size_of(policy) | {"unsimplified": result}
        self.folder.write_policy(policy if self.record.simplify else unsimplified)
        if self.teacher is not None:
            result["teacher"] = compare_with_teacher(policy, self.teacher, self.task, seeds)
        return result

    def _test_mlp(self) -> dict[str, Any]:
        network = prepare_teacher(self.folder.path, self.task)
        episodes = self._play(network.act, evaluation_seeds())
        return _figures(episodes) | {"n_parameters": network.n_parameters}

    def _finish(self, result: dict[str, Any]) -> None:
        run = {"env": self.task.environment.name, "policy": self.record.policy, "seed": self._seed}
        write_json(self.folder.evaluation, run | result | {"env_steps": self.record.env_steps})
        self._enter("finished")
        self.folder.tidy()


def _figures(episodes: Episodes) -> dict[str, Any]:
    return {
        "mean_return": episodes.mean,
        "std_return": float(episodes.returns.std()),
        "interval": mean_interval(episodes.returns),
        "episodes": len(episodes.seeds),
        "returns": episodes.returns.tolist(),
    }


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
