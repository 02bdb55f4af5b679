"""The stages of a run, each of which can be entered again after an interruption.

Growing rules never imports torch, so the stages that train a network import it themselves.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from treepolicy.checkpoints import CheckpointFile
from treepolicy.controllers.resolver import resolve_controller, resolve_teacher
from treepolicy.distillation.dagger import Dagger, State, Student
from treepolicy.distillation.teacher_quality import compare_with_teacher
from treepolicy.environments.baselines import RandomController
from treepolicy.environments.loading import read_policy
from treepolicy.environments.seeds import evaluation_seeds
from treepolicy.errors import DivergedError, MissingExtraError, UnsupportedError
from treepolicy.files import utf8_only
from treepolicy.policy import Controller, TreePolicy
from treepolicy.policy.printing.formatter import narrow_ranges
from treepolicy.privacy import redact
from treepolicy.progress import progress
from treepolicy.rollouts.constraints import Constraints
from treepolicy.rollouts.episodes import STEPS, Episodes
from treepolicy.rollouts.evaluation import Evaluation
from treepolicy.rollouts.evaluator import Evaluator
from treepolicy.rollouts.racing import SharedEpisodes
from treepolicy.rollouts.testing import evaluate_all
from treepolicy.search import Round, SearchOutcome, run_search
from treepolicy.training.callbacks import Callbacks
from treepolicy.training.curve import LearningCurve, describe_kept, moments
from treepolicy.training.methods import Method
from treepolicy.training.planning import Plan
from treepolicy.training.recipes import Recipe, resolve_recipe, write_recipe
from treepolicy.training.run_folder import VERSION, RunFolder, file_name, write_json
from treepolicy.verification.requirements.scenario_env import in_scenarios


class Pipeline:
    def __init__(self, plan: Plan, folder: RunFolder) -> None:
        self.plan, self.folder, self.record = plan, folder, folder.read_record()
        self.request, self.method = plan.request, plan.method
        self.task, self.teacher = plan.task, plan.teacher
        self.callbacks = Callbacks(self.request.callback)
        self.init = plan.init
        self.constraints = Constraints(plan.requirements, (self.init or self.task).schema)
        if self.init is not None and (guards := self.constraints.guards) is not None:
            self.constraints.guards = guards.closest_to(self.init)
            self.init = self.constraints.guards.strip(self.init)

    def run(self) -> None:
        try:
            # The same seed then gives the same rules on any number of cores.
            with threadpool_limits(1), utf8_only():
                self._learn()
                policy, verdict = self._search()
                self._finish(self._test(policy) | verdict)
        except KeyboardInterrupt:
            if self.folder.policy.exists():
                self.folder.write_policy(read_policy(self.folder.policy))
            raise

    def _learn(self) -> None:
        recipe = self.plan.recipe
        if self.record.stage == "teacher":
            folder = RunFolder(self.folder.teacher)
            write_recipe(folder.recipe, recipe, Method("mlp"))
            steps = self._reinforce("Training the teacher", folder, recipe, keep=None)
            self._update(stage="learning", env_steps={"teacher": sum(steps.values())})
        if self.teacher is None and self.folder.teacher.exists():
            self.teacher = resolve_teacher(self.folder.teacher, self.task)
        if self.teacher is not None:
            self._note(teacher=redact(self.teacher.name))
        if self.record.stage != "learning":
            return
        keep = None if self.method.name == "mlp" else self._keep
        if self.teacher is None:
            steps = self._reinforce("Learning", self.folder, recipe, keep)
        else:
            steps = self._distil(self.teacher)
        if keep:
            learned = read_policy(self.folder.policy)
            learned.with_provenance(env_steps=steps["learning"]).save(self.folder.unsimplified)
        self._update(stage="simplifying", env_steps=steps, version=VERSION)

    def _update(self, env_steps: dict[str, int] | None = None, **fields: Any) -> None:
        fields["env_steps"] = self.record.env_steps | (env_steps or {})
        self.record = self.record.model_copy(update=fields)
        self.folder.write_record(self.record)

    def _note(self, **facts: Any) -> None:
        self.record.provenance = dataclasses.replace(self.record.provenance, **facts)

    def _keep(self, policy: TreePolicy) -> None:
        self._save(self.constraints.finished(policy))

    def _save(self, policy: TreePolicy) -> None:
        policy = dataclasses.replace(policy, provenance=self.record.provenance)
        policy.played.save(self.folder.policy)

    def _evaluator(self) -> Evaluator:
        return Evaluator(self.task, self.plan.resources, self.constraints)

    def _learners_evaluator(self) -> Evaluator:
        """No network can read a lost reading, so there the environment takes the fallback."""
        scenarios = self.plan.requirements.scenarios
        if not any("lost" in one.by_place("fault").values() for one in scenarios):
            return self._evaluator()
        resources = dataclasses.replace(self.plan.resources, vector=None)
        evaluator = Evaluator(self.task, resources, self.constraints)
        evaluator.task = in_scenarios(self.task, scenarios, self.plan.requirements.fallback)
        return evaluator

    def _curve(self, folder: RunFolder) -> contextlib.closing[LearningCurve]:
        log = self.request.tensorboard_log
        run = folder.path.absolute().relative_to(self.folder.path.absolute().parent)
        events = None if log is None else Path(log, file_name(self.task.environment.name), run)
        return contextlib.closing(LearningCurve(folder.curve, events))

    def _reinforce(
        self,
        title: str,
        folder: RunFolder,
        recipe: Recipe,
        keep: Callable[[TreePolicy], object] | None,
        share: float = 1,
    ) -> dict[str, int]:
        """Of a tree, which goes to `keep`, or else of an MLP; for that share of the recipe."""
        from treepolicy.training import warm_start
        from treepolicy.training.model import TrainingModel
        from treepolicy.training.reinforcement import ReinforcementLearning

        request = self.request
        # While DTSemNet races, the search shows the progress.
        is_quiet = request.quiet or self.method.is_grown
        with (
            _torch_on_one_thread(),
            self._learners_evaluator() as evaluator,
            progress(title, recipe.n_timesteps, quiet=is_quiet) as advance,
        ):
            player = self.init or RandomController(self.task)
            is_trusted = evaluator.trust_vector_env(player, request.seed)
            evaluator.release_environments()
            agent = TrainingModel(
                evaluator.task,
                recipe,
                seed=request.seed,
                is_tree=keep is not None,
                init=self.init,
                device=str(request.device),
                attempt=len(folder.curve.read_bytes().split()) if folder.curve.exists() else 0,
                vector=self.plan.resources.vector if is_trusted else None,
                workers=self.plan.resources.workers,
                constraints=self.constraints,
                algorithm=request.algo if isinstance(request.algo, type) else None,
            )
            if request.keep_terms:
                warm_start.keep_terms(agent.model)
            agent.callbacks += self.callbacks.for_sb3()
            with self._curve(folder) as curve:
                return ReinforcementLearning(
                    agent, folder, curve, keep or self._keep, evaluator, advance
                ).run(share)

    def _distil(self, teacher: Controller) -> dict[str, int]:
        recipe, checkpoint = self.plan.recipe, CheckpointFile(self.folder.checkpoint)
        student = Student(self.method.learner, recipe.max_splits, recipe.depth)
        state = State.from_arrays(saved) if (saved := checkpoint.load()) else None
        with (
            _torch_on_one_thread(),
            self._curve(self.folder) as curve,
            self._learners_evaluator() as evaluator,
            progress(
                "Distilling, round", recipe.distillation.rounds, quiet=self.request.quiet
            ) as advance,
        ):
            dagger = Dagger(teacher, evaluator, student, recipe.distillation, self.request.seed)
            for state in dagger.rounds(state):  # noqa: B020
                if state.is_best:
                    self._note(narrow_ranges=narrow_ranges(state.latest.schema, state.dataset.x))
                    self._keep(state.latest)
                curve.add(state.env_steps, *state.validation)
                checkpoint.save(state.to_arrays())
                advance(state.rounds, describe_kept(state.best_returns))
                if not self.callbacks.on_round(_as_round(state)):
                    break
        assert state is not None
        return {"learning": state.collected, "validation": state.env_steps - state.collected}

    def _learn_dtsemnet(self, share: float) -> TreePolicy | None:
        """The search's rival under `--policy auto`, in a folder of its own."""
        folder, own = RunFolder(self.folder.dtsemnet), self.plan.recipe
        if share > self.record.learned_share:
            try:
                recipe = resolve_recipe(
                    "dtsemnet",
                    self.task,
                    config=folder.recipe if folder.recipe.exists() else None,
                    overrides=own.model_dump(include={"n_timesteps"}, exclude_unset=True),
                    has_limits=bool(self.constraints.limits),
                )
                write_recipe(folder.recipe, recipe, Method("dtsemnet"))
                steps = self._reinforce(
                    "Learning", folder, recipe, lambda tree: tree.save(folder.policy), share
                )
            except (UnsupportedError, MissingExtraError, DivergedError):  # Rules grow on alone.
                folder.discard()
                return None
            self._update(env_steps=steps, learned_share=share)
        return read_policy(folder.policy)

    def _search(self) -> tuple[TreePolicy | None, dict[str, Any]]:
        """The policy to test, if it has rules, and what the search says of it."""
        method, folder = self.method, self.folder
        learned = read_policy(folder.unsimplified) if folder.unsimplified.exists() else None
        if not method.searches:
            return learned, _verdict(method, None)
        if self.record.version < VERSION:
            # That release's search left its best policy, and nothing else that can be used.
            read_policy(folder.policy).save(folder.search_start)
            self._update(version=VERSION)
        start = read_policy(folder.search_start) if folder.search_start.exists() else learned
        with self._evaluator() as evaluator, self._curve(folder) as curve:

            def on_round(round: Round) -> bool:
                if method.is_grown:
                    curve.add(round.env_steps, *moments(round.returns))
                return self.callbacks.on_round(round)

            outcome = run_search(
                start,
                evaluator,
                self.plan.recipe.simplification,
                seed=self.request.seed,
                learner=self._learn_dtsemnet if method.name == "auto" else None,
                checkpoint=CheckpointFile(folder.search_checkpoint),
                on_best=self._save,
                callback=on_round,
                quiet=self.request.quiet,
            )
        if outcome.interrupted:
            raise KeyboardInterrupt
        steps = {"learning": 0} | self.record.env_steps | {"simplification": outcome.env_steps}
        self._update(env_steps=steps)
        if self._loses_to_init(outcome.policy):
            return learned, _verdict(method, outcome)
        if learned is None:
            won = f"auto ({outcome.start})" if method.name == "auto" else method.name
            self._note(method=won, env_steps=sum(steps.values()))
        provenance = learned.provenance if learned else self.record.provenance
        found = dataclasses.replace(outcome.policy, provenance=provenance)
        return found.played, _verdict(method, outcome)

    def _loses_to_init(self, policy: TreePolicy) -> bool:
        """A size that the user asked for is worth whatever it costs."""
        goals = self.plan.recipe.simplification
        sizes = {goals.max_terms, goals.max_splits, goals.max_terms_per_split}
        if self.init is None or sizes != {None}:
            return False
        count = self.constraints.enough_episodes(self.plan.recipe.validation_episodes)
        seeds = self.constraints.seeds(self.request.seed, "validation", count)
        with self._evaluator() as evaluator:
            shared = SharedEpisodes(evaluator, seeds)
            ours, theirs = (shared.complete(shared.enter(one)) for one in (policy, self.init))
        return (ours.violation.amount, theirs.mean) > (theirs.violation.amount, ours.mean)

    def _test(self, policy: TreePolicy | None) -> dict[str, Any]:
        """Of the tree after and before the search, and of its teacher; or of the MLP."""
        folder, requirements = self.folder, self.plan.requirements
        seeds, scenarios = evaluation_seeds(self.request.test_episodes), requirements.scenarios
        has_two = self.method.searches and not self.method.is_grown
        if policy is None:
            players = [resolve_teacher(folder.path, self.task)]
        else:
            trees = [policy, read_policy(folder.unsimplified)] if has_two else [policy]
            players = [resolve_controller(tree, self.task, name="test") for tree in trees]
        resources, quiet = self.plan.resources, self.request.quiet
        tests = evaluate_all(
            players, self.task, requirements, seeds, resources=resources, quiet=quiet
        )
        final, learned = tests[0], tests[-1]
        result = _figures(final) | final.requirements_dict()
        if final.policy is None or learned.policy is None:
            return result
        if not self.method.is_grown:
            learned.policy.save(folder.unsimplified)
        folder.write_policy(final.policy)
        if has_two:
            result["unsimplified"] = _figures(learned)
        if self.teacher is not None:
            taught, teacher = [], self.constraints.guarded(self.teacher)
            with Evaluator(self.task, resources) as evaluator:
                for scenario in scenarios:
                    evaluator.task = in_scenarios(self.task, [scenario], requirements.fallback)
                    taught.append(evaluator.play(teacher, seeds, STEPS))
            compared = compare_with_teacher(final.policy, self.teacher, Episodes.join(taught))
            result["teacher"] = redact(compared)
        return result

    def _finish(self, result: dict[str, Any]) -> None:
        env, seed = self.task.environment.name, self.request.seed
        run = {"env": env, "policy": self.method.title, "seed": seed}
        write_json(self.folder.evaluation, run | result | {"env_steps": self.record.env_steps})
        self._update(stage="finished")
        self.folder.tidy()


def _as_round(state: State) -> Round:
    best, returns = state.best, state.best_returns
    return Round(
        stage="distillation",
        number=state.rounds,
        env_steps=state.env_steps,
        mean_return=moments(returns)[0],
        returns=returns,
        n_terms=best.n_terms,
        n_splits=best.n_splits,
        policy=best,
    )


def _verdict(method: Method, outcome: SearchOutcome | None) -> dict[str, Any]:
    """What no search has measured is None."""
    return {
        "start": (outcome and outcome.start) or method.title,
        "constant_return": outcome and outcome.constant_return,
        "random_return": outcome and outcome.random_return,
        "beats_constant": outcome and outcome.beats_constant,
        "goal_met": outcome and not outcome.unmet,
        "unmet": list(outcome.unmet) if outcome else [],
    }


def _figures(evaluation: Evaluation) -> dict[str, Any]:
    data = evaluation.to_dict()
    kept = ("mean_return", "std_return", "interval", "episodes", "returns")
    return {key: data[key] for key in kept} | evaluation.size


@contextlib.contextmanager
def _torch_on_one_thread() -> Iterator[None]:
    """Faster for networks this small, and the same on any number of cores."""
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with threadpool_limits(1):
            yield
    finally:
        torch.set_num_threads(threads)
