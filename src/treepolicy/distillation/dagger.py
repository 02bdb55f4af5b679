"""DAgger (Ross, Gordon and Bagnell, 2011), one loop for every learner and kind of action.

The teacher plays the first round and the latest student each later one. The teacher labels every
state visited, the student is refitted on all of them, and the best on validation episodes is kept.
"""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from treepolicy.distillation.episodes import MeteredEnv, exploring
from treepolicy.distillation.experience import Experience
from treepolicy.distillation.judging import warn_if_weak
from treepolicy.distillation.lessons import choice_samples, control_samples
from treepolicy.distillation.saturation import refit_leaves
from treepolicy.distillation.settings import DistillationSettings
from treepolicy.distillation.state import State
from treepolicy.distillation.students import Student
from treepolicy.distillation.teacher import Teacher
from treepolicy.environments.descriptions import Task
from treepolicy.environments.seeds import derived_seeds
from treepolicy.errors import InputError
from treepolicy.graph import DiscreteActions, Schema, TreePolicy
from treepolicy.graph.editing import merge_duplicates, with_plain_flags

# Under a small budget, no one collection or validation may take more than this share of it.
_LARGEST_SHARE = 0.15


@dataclass(frozen=True)
class Dagger:
    teacher: Teacher
    task: Task
    student: Student
    settings: DistillationSettings
    seed: int

    def rounds(self, state: State | None = None) -> Iterator[State]:
        """The state after each round, from the start or from a saved `state`."""
        spent = {"steps": state.env_steps, "longest": state.longest_episode} if state else {}
        with self.task.environment.make() as raw_env:
            env = MeteredEnv(raw_env, self.settings.max_env_steps, **spent)
            while state is None or not (env.is_spent or self._is_finished(state)):
                state = self._round(env, state)
                yield state

    def _is_finished(self, state: State) -> bool:
        unbeatable = self.task.best_return
        is_perfect = unbeatable is not None and state.best_returns.min() >= unbeatable
        return is_perfect or state.rounds >= self.settings.rounds

    def _round(self, env: MeteredEnv, state: State | None) -> State:
        number = state.rounds if state else 0
        # Randomness of its own for each round, so that a resumed run repeats an unbroken one.
        rng = np.random.default_rng(derived_seeds(self.seed, f"distillation {number}", 1))
        largest = max(1, int(_LARGEST_SHARE * self.settings.max_env_steps))
        steps = min(self.settings.steps_per_round, largest)
        seeds = derived_seeds(self.seed, f"distillation episodes {number}", steps)

        if state is None:
            observations, returns = env.collect(self.teacher.act, seeds, steps)
            affordable = largest * len(returns) // len(observations)
            n_episodes = max(1, min(self.settings.validation_episodes, affordable))
            warn_if_weak(self.teacher, self.task, returns, env, self.seed)
        else:
            actor = exploring(state.latest.act, self.schema.actions, self.settings.exploration, rng)
            observations, _ = env.collect(actor, seeds, steps)
            n_episodes = len(state.best_returns)

        x = self.schema.encode_batch(observations)
        new = Experience(x, self.teacher.outputs(observations), np.full(len(x), number))
        experience = state.experience + new if state else new
        policy = self._fit(experience, state, rng)

        validation = derived_seeds(self.seed, "distillation validation", n_episodes)
        if state is None:
            returns = env.validate(policy.act, validation)
        else:
            returns = env.race(policy.act, validation, state.best_returns, rng)
        best, best_returns = policy, returns
        if state and (np.isnan(returns).any() or returns.mean() <= state.best_returns.mean()):
            best, best_returns = state.best, state.best_returns
        return State(
            number + 1, env.steps, env.longest, experience, policy, returns, best, best_returns
        )

    def _fit(
        self, experience: Experience, state: State | None, rng: np.random.Generator
    ) -> TreePolicy:
        settings, actions = self.settings, self.schema.actions
        drawn = experience.draw(settings.max_samples, settings.memory, rng)
        period = settings.fresh_start_every
        is_fresh = state is None or (period > 0 and state.rounds % period == 0)
        start = None if state is None or is_fresh else state.latest.graph
        fit = partial(
            self.student.fit, settings=settings, seed=int(rng.integers(2**31)), start=start
        )
        taught = self.teacher.actions
        if isinstance(actions, DiscreteActions) or isinstance(taught, DiscreteActions):
            graph = fit(choice_samples(drawn.x, drawn.outputs, settings))
        else:
            wanted = taught.apply_rule(drawn.outputs).clip(*actions.bounds)
            graph = fit(control_samples(drawn.x, wanted, actions, settings))
            graph = refit_leaves(graph, drawn.x, wanted, actions)
        return TreePolicy(merge_duplicates(with_plain_flags(graph, self.schema)), self.schema)

    @cached_property
    def schema(self) -> Schema:
        """The task's, with the student's output rule."""
        actions, taught = self.task.schema.actions, self.teacher.actions
        if isinstance(actions, DiscreteActions) or isinstance(taught, DiscreteActions):
            return self.task.schema
        rule = self.settings.output_rule
        if actions.rule == "identity":
            if rule != "teacher":
                raise InputError(f"output_rule: '{rule}' needs bounded actions. Use 'teacher'.")
            return self.task.schema
        if rule == "teacher":
            rule = "tanh" if taught.rule == "tanh" else "clip"
        return dataclasses.replace(
            self.task.schema, actions=dataclasses.replace(actions, rule=rule)
        )
