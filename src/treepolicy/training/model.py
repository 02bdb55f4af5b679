"""An SB3 model with its training environment, set up from a recipe."""

import dataclasses
import io
import random
import time
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnv

from treepolicy.environments.baselines import RandomController
from treepolicy.environments.environment import Env
from treepolicy.environments.seeds import derived_seeds, own_generators, seed_generators
from treepolicy.environments.spaces import check_magnitudes
from treepolicy.environments.task import Task
from treepolicy.environments.vector import VectorSource
from treepolicy.files import write_file
from treepolicy.learners.dtsemnet.network import balanced_topology
from treepolicy.policy import TreePolicy
from treepolicy.policy.storage import SCHEMA_ATTRIBUTE, UNIT_RANGE_ATTRIBUTE, schema_to_json
from treepolicy.rollouts.constraints import Constraints, PenalisedEnv
from treepolicy.rollouts.episodes import STEPS, Episodes
from treepolicy.rollouts.evaluator import Evaluator, as_controller
from treepolicy.rollouts.executor import count_cores
from treepolicy.rollouts.play import play
from treepolicy.rollouts.remote import RemoteEnvs
from treepolicy.sb3.algorithms import Algorithm, counts_episodes, for_one_copy, make_model
from treepolicy.sb3.base import check_bounded
from treepolicy.sb3.environments import BatchVecEnv, EncodedEnv, ReplaceResetSteps, SinglesVecEnv
from treepolicy.sb3.extraction import tree_of
from treepolicy.sb3.units import UnitFree
from treepolicy.training import warm_start
from treepolicy.training.recipes import Recipe
from treepolicy.training.run_folder import RunFolder
from treepolicy.verification.requirements.reading import Requirements
from treepolicy.verification.requirements.scenario_env import in_scenarios

_STEPS_FOR_STATISTICS, _PROBE_STEPS = 1_000, 200
_SLOW_STEP_SECONDS = 0.002  # Several times the cost of a message to another process.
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
        workers: int | None = 1,
    ) -> None:
        algorithm, has_critics = algorithm or recipe.algo, recipe.algo in _WITH_CRITICS
        if has_critics:
            check_bounded(task.schema.actions)
        task = task if init is None else dataclasses.replace(task, schema=init.schema)
        self._constraints = constraints or Constraints(Requirements(), task.schema)
        required = self._constraints.requirements
        self.task = in_scenarios(task, required.scenarios, required.fallback)
        self.recipe, self.seed, self.is_tree, self.init = recipe, seed, is_tree, init
        hyperparams = dict(recipe.hyperparams)
        if init is not None and "learning_starts" in hyperparams:
            hyperparams["learning_starts"] = 0  # Until then, SB3 would act at random.
        if init is not None and recipe.algo.endswith("sac"):
            # From SB3's weight of 1, the first updates would trade the tree's skill for noise.
            hyperparams.setdefault("ent_coef", "auto_0.01")
        self.callbacks: list[BaseCallback] = []
        started = time.perf_counter()
        first = self._first_episodes(seed, min(_STEPS_FOR_STATISTICS, recipe.n_timesteps // 20 + 1))
        is_slow = time.perf_counter() - started > _SLOW_STEP_SECONDS * first.steps
        states = first.encoded(self.task.schema)
        check_magnitudes(states, self.task.schema)
        self._takes_turns = False
        seeds = derived_seeds(seed, f"training {attempt}", recipe.n_envs)
        # Scenarios, guards and penalties act on single environments.
        if counts_episodes(hyperparams) or required.is_varied or required.claims or required.limits:
            vector = None
        copies = vector and self._on_copies(seeds, vector)
        copies = copies or self._on_singles(seeds, (workers or count_cores()) if is_slow else 1)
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

    def _on_copies(self, seeds: list[int], vector: VectorSource) -> VecEnv | None:
        copies = vector.make(self.task.environment, len(seeds), seeds[0])
        if copies.size < len(seeds):
            copies.close()
            return None
        venv = BatchVecEnv(copies, self.task, seeds)
        self.callbacks.append(ReplaceResetSteps(venv, seeds[0]))
        return venv

    def _on_singles(self, seeds: list[int], workers: int) -> VecEnv:
        """The steps are the same for any number of `workers`."""
        environment, constraints = self.task.environment, self._constraints
        self._takes_turns = not environment.allows_copies()
        if self._takes_turns and len(seeds) > 1:
            warnings.warn(
                f"{environment.name} is a single simulator, so learning uses one copy and not "
                f"{len(seeds)}.",
                stacklevel=1,
            )
            seeds = seeds[:1]
        remote = self._remote_envs(seeds, min(workers, len(seeds)))
        envs: Sequence[Env] = remote.envs if remote else [environment.make() for _ in seeds]
        envs = [PenalisedEnv(env, constraints) for env in envs] if constraints.limits else envs
        pairs = zip(seeds, envs, strict=True)
        encoded = [EncodedEnv(env, self.task, seed, constraints.guards) for seed, env in pairs]
        return SinglesVecEnv(encoded, remote)

    def _remote_envs(self, seeds: list[int], workers: int) -> RemoteEnvs | None:
        """None if they cannot be made elsewhere, or would play otherwise there."""
        if workers == 1 or _draws_from_global_generators(self.task, seeds[0]):
            return None
        remote = RemoteEnvs(self.task.environment, len(seeds), workers)
        if all(env.is_made() for env in remote.envs):
            return remote
        remote.close()
        return None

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


def _draws_from_global_generators(task: Task, seed: int) -> bool:
    """In one process it shares them with the learner."""
    brief = task.with_time_limit(min(task.time_limit or _PROBE_STEPS, _PROBE_STEPS))
    with own_generators(), brief.environment.make() as env:
        play(RandomController(task), env, [seed])
        after = random.random(), np.random.random()
        seed_generators(seed)
        return after != (random.random(), np.random.random())
