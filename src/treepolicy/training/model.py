"""An SB3 model with its training environment, set up from a recipe."""

import dataclasses
import io
import warnings
from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnv

from treepolicy.environments.baselines import RandomController
from treepolicy.environments.magnitudes import check_magnitudes
from treepolicy.environments.seeds import derived_seeds
from treepolicy.environments.task import Task
from treepolicy.environments.vector import VectorSource
from treepolicy.files import write_file
from treepolicy.learners.dtsemnet.router import balanced_topology
from treepolicy.policy import TreePolicy
from treepolicy.policy.storage import SCHEMA_ATTRIBUTE, UNIT_RANGE_ATTRIBUTE, schema_to_json
from treepolicy.rollouts.constraints import Constraints
from treepolicy.rollouts.episodes import STEPS, Episodes
from treepolicy.rollouts.evaluator import Evaluator, as_controller
from treepolicy.sb3.algorithms import Algorithm, counts_episodes, for_one_copy, make_model
from treepolicy.sb3.base import check_bounded
from treepolicy.sb3.environments import one_at_a_time
from treepolicy.sb3.extraction import tree_of
from treepolicy.sb3.units import UnitFree
from treepolicy.sb3.vector_env import CopiesVecEnv, ReplaceResetSteps
from treepolicy.training import warm_start
from treepolicy.training.penalised_env import penalised
from treepolicy.training.recipes import Recipe
from treepolicy.training.run_folder import RunFolder
from treepolicy.verification.requirements.reading import Requirements

_STEPS_FOR_STATISTICS = 1_000
_WITH_CRITICS = ("sac", "topk-sac", "td3", "ddpg")


class TrainingModel:
    """`attempt` gives a resumed run other episodes than those that it has already played.

    `algorithm` is a user's own class, in place of the one that the recipe names.
    """

    def __init__(
        self,
        task: Task,
        recipe: Recipe,
        *,
        seed: int,
        is_tree: bool,
        init: TreePolicy | None = None,
        device: str = "cpu",
        attempt: int = 0,
        vector: VectorSource | None = None,
        constraints: Constraints | None = None,
        algorithm: Algorithm | None = None,
    ) -> None:
        algorithm, has_critics = algorithm or recipe.algo, recipe.algo in _WITH_CRITICS
        if has_critics:
            check_bounded(task.schema.actions)
        task = task if init is None else dataclasses.replace(task, schema=init.schema)
        self._constraints = constraints or Constraints(Requirements(), task.schema)
        self.task = penalised(task, self._constraints)
        self.is_tree, self.init = is_tree, init
        hyperparams = dict(recipe.hyperparams)
        if init is not None and "learning_starts" in hyperparams:
            hyperparams["learning_starts"] = 0  # Until then, SB3 would act at random.
        if init is not None and recipe.algo.endswith("sac"):
            # From SB3's weight of 1, the first updates would trade the tree's skill for noise.
            hyperparams.setdefault("ent_coef", "auto_0.01")
        self.callbacks: list[BaseCallback] = []
        first = self._first_episodes(seed, min(_STEPS_FOR_STATISTICS, recipe.n_timesteps // 20 + 1))
        states = first.encoded(self.task.schema)
        check_magnitudes(states, self.task.schema)
        self._takes_turns = False
        seeds = derived_seeds(seed, f"training {attempt}", recipe.n_envs)
        copies = self._copies(seeds, None if counts_episodes(hyperparams) else vector)
        if copies.num_envs < recipe.n_envs:
            hyperparams = for_one_copy(algorithm, hyperparams, recipe.n_envs)
        self._has_unit_range = not has_critics and not all(task.schema.actions.is_choice)
        self.venv = UnitFree(
            copies,
            self.task.schema,
            gamma=hyperparams.get("gamma", 0.99),
            normalize=recipe.normalize,
            normalize_reward=recipe.normalize_reward,
            has_unit_range=self._has_unit_range,
            has_critics=has_critics,
        )
        self.model = make_model(
            algorithm,
            self.venv,
            hyperparams,
            tree=self._tree_options(recipe) if is_tree else None,
            schema=self.task.schema,
            seed=derived_seeds(seed, f"network {attempt}", 1)[0],
            device=device,
        )
        self.venv.start_observations(states, frozen=init is not None)
        self.venv.start_rewards(np.array(first.rewards), first.lengths)
        if init is not None:
            warm_start.start_from(self.model, init, *self.venv.statistics)

    def _copies(self, seeds: list[int], vector: VectorSource | None) -> VecEnv:
        if vector is not None:
            copies = vector.make(self.task.environment, len(seeds), seeds[0])
            if copies.size >= len(seeds):
                venv = CopiesVecEnv(copies, self.task, seeds)
                self.callbacks.append(ReplaceResetSteps(venv, seeds[0]))
                return venv
            copies.close()
        self._takes_turns = not self.task.environment.allows_copies()
        if self._takes_turns and len(seeds) > 1:
            warnings.warn(
                f"{self.task.environment.name} is a single simulator, so learning uses one copy "
                f"and not {len(seeds)}. If it runs outside this process, keep to --workers 1.",
                stacklevel=1,
            )
        seeds = seeds[:1] if self._takes_turns else seeds
        return one_at_a_time(self.task, seeds, self._constraints.guards)

    def return_to_learning(self) -> None:
        """On a single simulator, validation has ended the episode. Comes between two rollouts."""
        if self._takes_turns:
            self.venv.env_method("reseed")
            self.model._last_obs = self.venv.reset()
            self.model._last_original_obs = self.venv.get_original_obs()
            self.model._last_episode_starts = np.ones(1, bool)

    def _tree_options(self, recipe: Recipe) -> dict[str, Any]:
        if self.init is not None:
            return warm_start.tree_options(self.init)
        if recipe.max_splits is not None:
            return {"topology": balanced_topology(recipe.max_splits).tolist()}
        return {} if recipe.depth is None else {"depth": recipe.depth}

    def _first_episodes(self, seed: int, steps: int) -> Episodes:
        """Of the given tree, or else of random actions."""
        player = self._constraints.guarded(as_controller(self.init or RandomController(self.task)))
        with Evaluator(self.task) as evaluator:
            seeds = derived_seeds(seed, "statistics", steps)
            return evaluator.play_within_budget(player, seeds, STEPS, steps=steps)

    def tree(self) -> TreePolicy:
        network, schema = self.model.policy, self.task.schema
        return tree_of(network, schema, *self.venv.statistics, has_unit_range=self._has_unit_range)

    def save(self, folder: RunFolder) -> None:
        """The model with the statistics of this very moment, which go on changing."""
        archive = io.BytesIO()
        vars(self.model)[SCHEMA_ATTRIBUTE] = schema_to_json(self.task.schema)
        vars(self.model)[UNIT_RANGE_ATTRIBUTE] = self._has_unit_range
        self.model.save(archive)
        write_file(folder.statistics, self.venv.pickled())
        write_file(folder.model, archive.getvalue())
