"""The stage of `train` that runs reinforcement learning and keeps its best checkpoint."""

import contextlib
import math
import tempfile
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback

from treepolicy.environments.environment import Env
from treepolicy.environments.loading import load
from treepolicy.errors import InputError
from treepolicy.evaluation.measure import visited_states
from treepolicy.files import write_file
from treepolicy.graph import TreePolicy
from treepolicy.graph.editing import drop_unvisited, merge_duplicates, with_plain_flags
from treepolicy.progress import Advance, progress, silent
from treepolicy.sb3.base import TreeBasePolicy
from treepolicy.sb3.state import get_state, set_state
from treepolicy.teachers.sb3 import read_teacher
from treepolicy.training.checkpoints import CheckpointFile
from treepolicy.training.curve import Curve
from treepolicy.training.model import Agent
from treepolicy.training.recipes import Recipe
from treepolicy.training.run_folder import RunFolder
from treepolicy.training.selection import Candidate, Selector

# Checkpoints are skipped while they would take more than this share of the time.
_CHECKPOINT_SHARE = 0.03
_EPISODES_FOR_PRUNING = 200
_STEPS_FOR_PRUNING = 50_000


class Learning(BaseCallback):
    """Calls `keep` with each tree that is the best so far. An MLP is kept as model.zip alone."""

    def __init__(
        self,
        agent: Agent,
        recipe: Recipe,
        folder: RunFolder,
        curve: Curve,
        keep: Callable[[TreePolicy], None],
    ) -> None:
        super().__init__()
        self._agent, self._recipe, self._folder = agent, recipe, folder
        self._curve, self._keep = curve, keep
        self._checkpoint = CheckpointFile(folder.checkpoint)
        self._advance: Advance = silent
        self._next_validation = 0
        self._next_checkpoint = 0.0
        self._is_solved = False

    def run(self, *, seed: int, title: str, quiet: bool) -> dict[str, int]:
        """Learn from the checkpoint, if there is one, and give the environment steps used."""
        agent, model, total = self._agent, self._agent.model, self._recipe.n_timesteps
        model.set_logger(self._curve.logger)
        with agent.task.environment.make() as env, contextlib.closing(agent.venv):
            self._selector = Selector(
                env,
                seed=seed,
                episodes=self._recipe.validation_episodes,
                best_return=agent.task.best_return,
            )
            with progress(title, total, quiet=quiet) as self._advance:
                self._restore()
                self._advance(model.num_timesteps)
                self._learn(total - model.num_timesteps)
            if agent.is_tree:
                self._keep(self._final_tree(env))
        return {"learning": model.num_timesteps, "validation": self._selector.env_steps}

    def _restore(self) -> None:
        if state := self._checkpoint.load():
            set_state(self._agent.model, state)
            self._selector.env_steps = state["validation_steps"]
        # The saved policy may be newer than the checkpoint, so it is the one to beat.
        if self._agent.is_tree and self._folder.policy.exists():
            self._selector.consider(Candidate(load(self._folder.policy).act))
        elif self._agent.init is not None:
            self._selector.consider(Candidate(self._agent.init.act))
            self._keep(self._agent.init)
        elif not self._agent.is_tree and self._folder.model.exists():
            self._selector.consider(
                Candidate(read_teacher(self._folder.path, self._agent.task).act)
            )

    def _learn(self, steps: int) -> None:
        model = self._agent.model
        try:
            model.learn(max(steps, 0), self, reset_num_timesteps=False)
            if not self._is_solved:
                self._validate()
        except KeyboardInterrupt:
            self._save_checkpoint()
            raise
        except (RuntimeError, ValueError) as error:
            if np.isfinite(model.policy.parameters_to_vector()).all():
                raise
            raise InputError(
                f"Training diverged after {model.num_timesteps:,} steps: the weights are NaN. "
                f"Lower learning_rate. The best policy so far is in {self._folder.path}."
            ) from error
        self._save_checkpoint()

    def _on_rollout_start(self) -> None:
        steps = self.model.num_timesteps
        if self._agent.init is not None and isinstance(self.model.policy, TreeBasePolicy):
            warmup = min(self._recipe.critic_warmup, self._recipe.n_timesteps // 2)
            self.model.policy.hold_actor(steps < warmup)
        if steps >= self._next_validation:
            interval = math.ceil(self._recipe.n_timesteps / self._recipe.validations)
            self._next_validation = (steps // interval + 1) * interval
            self._validate()
            if time.monotonic() >= self._next_checkpoint:
                self._save_checkpoint()

    def _on_step(self) -> bool:
        self._report()
        return not self._is_solved

    def _validate(self) -> None:
        tree = self._agent.tree() if self._agent.is_tree else None
        candidate = Candidate(self._copy_of_mlp() if tree is None else tree.act)
        if self._selector.consider(candidate):
            if tree is not None:
                self._keep(tree)
            self._agent.save(self._folder)
            self._is_solved = self._selector.is_perfect(candidate)
        self._curve.add(self._agent.model.num_timesteps, candidate.mean)
        self._report()

    def _copy_of_mlp(self) -> Callable[[Any], Any]:
        """Read back as any teacher is, which plays it in NumPy, several times faster."""
        with tempfile.TemporaryDirectory() as scratch:
            copy = RunFolder(scratch)
            self._agent.save(copy)
            write_file(copy.recipe, self._folder.recipe.read_bytes())
            return read_teacher(copy.path, self._agent.task).act

    def _report(self) -> None:
        assert self._selector.best is not None
        note = f"best validation return {self._selector.best.mean:.5g}"
        done = min(self._agent.model.num_timesteps, self._recipe.n_timesteps)
        self._advance(done, note + (", the best possible" if self._is_solved else ""))

    def _save_checkpoint(self) -> None:
        start = time.monotonic()
        self._checkpoint.save(
            get_state(self._agent.model) | {"validation_steps": self._selector.env_steps}
        )
        self._next_checkpoint = start + (time.monotonic() - start) / _CHECKPOINT_SHARE

    def _final_tree(self, env: Env) -> TreePolicy:
        """The best tree without the branches that it never uses on the validation episodes."""
        best, init, selector = load(self._folder.policy), self._agent.init, self._selector
        if init is not None:
            # A race can end early, so the given tree gets a full hearing.
            best = max(best, init, key=lambda tree: selector.full_mean(Candidate(tree.act)))
        states, steps = [], min(_STEPS_FOR_PRUNING, self._recipe.n_timesteps)
        for count, seed in enumerate(selector.seeds, 1):
            states.append(visited_states(best, env, [seed])[1])
            is_enough = count >= _EPISODES_FOR_PRUNING or sum(map(len, states)) >= steps
            if is_enough and count >= self._recipe.validation_episodes:
                break
        selector.env_steps += sum(map(len, states))
        graph = drop_unvisited(best.graph, np.concatenate(states))
        return best.with_graph(merge_duplicates(with_plain_flags(graph, best.schema)))
