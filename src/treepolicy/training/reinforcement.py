"""The stage of `train` that runs reinforcement learning and keeps its best checkpoint."""

import contextlib
import math
import tempfile
import time
from collections.abc import Callable

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback

from treepolicy.checkpoints import CheckpointFile
from treepolicy.controllers.resolver import resolve_controller
from treepolicy.environments.loading import read_policy
from treepolicy.errors import DivergedError
from treepolicy.files import write_file, writing
from treepolicy.policy import Controller, Graph, TreePolicy
from treepolicy.policy.editing import (
    drop_unused_edges,
    drop_unvisited,
    merge_duplicates,
    with_plain_flags,
)
from treepolicy.policy.preferences import shorten_preferences
from treepolicy.policy.product import smaller_form
from treepolicy.progress import Advance
from treepolicy.rollouts.episodes import RETURNS_ONLY, STEPS, VISITS, Episodes
from treepolicy.rollouts.evaluator import Evaluator, Player
from treepolicy.rollouts.racing import Candidate, SharedEpisodes
from treepolicy.sb3.base import TreeBasePolicy
from treepolicy.sb3.state import get_state, set_state
from treepolicy.training.curve import LearningCurve, describe_kept, moments
from treepolicy.training.model import TrainingModel
from treepolicy.training.plateau import Plateau
from treepolicy.training.run_folder import RunFolder

# Checkpoints are skipped while they would take more than this share of the time.
_CHECKPOINT_SHARE = 0.03
# If all of these reach the best return, fewer than 3 episodes in 100 miss it (95% confidence).
_EPISODES_TO_CONVINCE = 100
_EPISODES_FOR_PRUNING = 200
_STEPS_FOR_PRUNING = 50_000


class ReinforcementLearning(BaseCallback):
    """Calls `keep` with each tree that is the best so far. An MLP is kept as model.zip alone."""

    def __init__(
        self,
        agent: TrainingModel,
        folder: RunFolder,
        curve: LearningCurve,
        keep: Callable[[TreePolicy], object],
        evaluator: Evaluator,
        advance: Advance,
    ) -> None:
        super().__init__()
        self._agent, self._recipe, self._folder = agent, agent.recipe, folder
        self._curve, self._keep, self._advance = curve, keep, advance
        self._checkpoint = CheckpointFile(folder.checkpoint)
        self._next_validation, self._pause_at = 0, math.inf
        self._next_checkpoint = 0.0
        self._is_solved = self._is_finished = False
        self._evaluator, self._constraints = evaluator, evaluator.constraints
        # Visits would be those of the guarded graph, and do not show which preferences are used.
        self._prunes_by_visits = (
            evaluator.constraints.guards is None and not agent.task.schema.masked
        )
        recording = VISITS if agent.is_tree and self._prunes_by_visits else RETURNS_ONLY
        count = self._constraints.enough_episodes(agent.recipe.validation_episodes)
        seeds = self._constraints.seeds(agent.seed, "validation", max(count, _EPISODES_TO_CONVINCE))
        self._all_episodes = SharedEpisodes(evaluator, seeds, recording)
        self._validation = SharedEpisodes(evaluator, seeds[:count], recording)
        self._best: Candidate | None = None
        self._plateau = Plateau(agent.recipe.patience)

    def run(self, share: float) -> dict[str, int]:
        """Learn from the checkpoint, if there is one, and give the environment steps used.

        It pauses at `share` of the recipe's steps, on the schedules of the whole run.
        """
        agent, model, total = self._agent, self._agent.model, self._recipe.n_timesteps
        model.set_logger(self._curve.logger)
        self._pause_at = share * total if share < 1 else math.inf
        with contextlib.closing(agent.venv):
            self._restore()
            self._advance(model.num_timesteps)
            self._learn(total - model.num_timesteps)
            if agent.is_tree:
                self._keep(self._final_tree())
        return {"learning": model.num_timesteps, "validation": self._evaluator.steps}

    def _restore(self) -> None:
        if state := self._checkpoint.load():
            set_state(self._agent.model, state)
            self._evaluator.steps = state["validation_steps"]
        # The saved policy may be newer than the checkpoint, so it is the one to beat.
        if self._agent.is_tree and self._folder.policy.exists():
            self._challenge(read_policy(self._folder.policy))
        elif self._agent.init is not None:
            self._challenge(self._agent.init)
            self._keep(self._agent.init)
        elif not self._agent.is_tree and self._folder.model.exists():
            self._challenge(resolve_controller(self._folder.path, self._agent.task))

    def _challenge(self, player: Player) -> Candidate:
        """Race it against the best so far, whose place it takes if it wins."""
        candidate, validation = self._all_episodes.enter(player), self._validation
        if self._best is None:
            validation.returns([candidate], np.arange(min(10, len(validation))))
            self._constraints.check_reported(candidate.played[0], self._agent.task)
            self._best = candidate
        else:
            self._best = validation.race(self._best, candidate)
        self._constraints.update_prices(Episodes.join(candidate.played))
        return candidate

    def _learn(self, steps: int) -> None:
        model = self._agent.model
        try:
            model.learn(max(steps, 0), [self, *self._agent.callbacks], reset_num_timesteps=False)
            if not self._is_finished:
                self._validate()
        except KeyboardInterrupt:
            self._save_checkpoint()
            raise
        except (RuntimeError, ValueError) as error:
            if np.isfinite(model.policy.parameters_to_vector()).all():
                raise
            raise DivergedError(
                f"Training diverged after {model.num_timesteps:,} steps: the weights are NaN. "
                f"Lower learning_rate. The best policy so far is in {self._folder.path}."
            ) from error
        self._save_checkpoint()

    def _on_rollout_start(self) -> None:
        steps = self.model.num_timesteps
        if self._agent.init is not None and isinstance(self.model.policy, TreeBasePolicy):
            warmup = min(self._recipe.critic_warmup, self._recipe.n_timesteps // 2)
            self.model.policy.hold_actor(steps < warmup)
        if steps >= min(self._next_validation, self._pause_at):
            interval = math.ceil(self._recipe.n_timesteps / self._recipe.validations)
            self._next_validation = (steps // interval + 1) * interval
            self._validate()
            self._is_finished |= steps >= self._pause_at
            self._agent.return_to_learning()
            if time.monotonic() >= self._next_checkpoint:
                self._save_checkpoint()
        self._report()

    def _on_step(self) -> bool:
        for info in self.locals["infos"]:
            if "episode" in info:
                self._plateau.add_training_episode(info["episode"]["r"])
        return not self._is_finished

    def _validate(self) -> None:
        tree = self._agent.tree() if self._agent.is_tree else None
        candidate = self._challenge(self._copy_of_mlp() if tree is None else tree)
        if candidate is self._best:
            if tree is not None:
                self._keep(tree)
            self._agent.save(self._folder)
            self._is_solved = self._all_episodes.stays_perfect(candidate)
        self._curve.add(self._agent.model.num_timesteps, *moments(candidate.returns))
        assert self._best is not None
        self._plateau.add_validation(self._best.returns)
        is_stuck = self._plateau.is_reached and not self._best.violation.amount
        self._is_finished = self._is_solved or is_stuck
        self._report()

    def _copy_of_mlp(self) -> Controller:
        """Read back as any teacher is, which plays it in NumPy, several times faster."""
        with writing("a temporary folder"), tempfile.TemporaryDirectory() as scratch:
            copy = RunFolder(scratch)
            self._agent.save(copy)
            write_file(copy.recipe, self._folder.recipe.read_bytes())
            return resolve_controller(copy.path, self._agent.task)

    def _report(self) -> None:
        assert self._best is not None
        note = describe_kept(self._best.returns)
        done = min(self._agent.model.num_timesteps, self._recipe.n_timesteps)
        if self._is_finished and done < self._pause_at:
            note += ", the best possible" if self._is_solved else ", and no longer rising"
        self._advance(done, note)

    def _save_checkpoint(self) -> None:
        start = time.monotonic()
        self._checkpoint.save(
            get_state(self._agent.model) | {"validation_steps": self._evaluator.steps}
        )
        self._next_checkpoint = start + (time.monotonic() - start) / _CHECKPOINT_SHARE

    def _final_tree(self) -> TreePolicy:
        """The best tree without the branches that it never uses on the validation episodes."""
        assert self._best is not None
        best, validation = self._validation.complete(self._best), self._validation
        if self._agent.init is not None:
            # A race can end early, so the given tree plays every episode.
            given = validation.complete(validation.enter(self._agent.init))
            ours = (best.violation.amount, -best.returns[: len(validation)].mean())
            best = given if (given.violation.amount, -given.mean) < ours else best
        schema, graphs = best.policy.schema, self._without_unvisited(best)
        policy = best.policy.with_graphs(
            [merge_duplicates(with_plain_flags(graph, schema)) for graph in graphs]
        )
        return policy.with_graph(smaller_form(policy.graph, schema.actions))

    def _without_unvisited(self, best: Candidate) -> list[Graph]:
        policy, steps = best.policy, min(_STEPS_FOR_PRUNING, self._recipe.n_timesteps)
        seeds = self._constraints.seeds(self._agent.seed, "pruning", _EPISODES_FOR_PRUNING)
        if not self._prunes_by_visits:
            played = self._evaluator.play_within_budget(policy, seeds, STEPS, steps=steps)
            x = played.encoded(policy.schema)
            free = self._constraints.free_rows(x)
            graphs = [drop_unvisited(graph, x[free]) for graph in policy.graphs]
            if played.masks is None:
                return graphs
            allowed = policy.schema.actions.allowed(played.masks[free])
            return [shorten_preferences(graph, x[free], allowed) for graph in graphs]
        played = Episodes.join(best.played)
        if (steps := steps - played.steps) > 0 and (seeds := seeds[len(played.seeds) :]):
            more = self._evaluator.play_within_budget(policy, seeds, VISITS, steps=steps)
            played = Episodes.join([played, more])
        assert played.visits is not None
        ends = np.cumsum([graph.n_splits for graph in policy.graphs])
        return list(map(drop_unused_edges, policy.graphs, np.split(played.visits, ends[:-1])))
