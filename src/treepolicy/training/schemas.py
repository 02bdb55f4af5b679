"""The schema that a run learns on. It is settled once, and a resumed run gets the same."""

import contextlib
import dataclasses

from treepolicy.environments.baselines import RandomController
from treepolicy.environments.descriptions import DescriptionLike, declared_features, named_schema
from treepolicy.environments.recognition import could_be_codes, recognised, undeclared
from treepolicy.environments.seeds import derived_seeds
from treepolicy.environments.spaces import check_fits, schema_of_spaces
from treepolicy.environments.task import Task
from treepolicy.errors import EnvError
from treepolicy.policy import Floats, Ints
from treepolicy.policy.storage import schema_from_json
from treepolicy.rollouts.episodes import STEPS
from treepolicy.rollouts.evaluator import Evaluator

_FIRST_STEPS, _MOST_STEPS = 5, 2_000
_SHARE_OF_BUDGET = 0.05


def with_kinds_recognised(task: Task, describe: DescriptionLike | None, budget: int) -> Task:
    """From the states that random actions reach. A few steps show if it is worth playing more."""
    sources = undeclared(task.schema, declared_features(task.environment.name, describe))
    # An environment may refuse random actions, and still serve a teacher.
    with contextlib.suppress(EnvError):
        if sources:
            is_code = could_be_codes(_random_states(task, _FIRST_STEPS)[0])
            sources = [source for source in sources if is_code[source]]
        if sources:
            steps = max(min(_MOST_STEPS, int(_SHARE_OF_BUDGET * budget)), _FIRST_STEPS)
            schema = recognised(task.schema, sources, *_random_states(task, steps))
            return dataclasses.replace(task, schema=schema)
    return task


def _random_states(task: Task, steps: int) -> tuple[Floats, Ints]:
    # The same for every seed, so that the runs of a sweep read the same features.
    seeds = derived_seeds(0, "recognition", steps)
    with Evaluator(task.with_time_limit(min(task.time_limit or steps, steps))) as evaluator:
        played = evaluator.play_within_budget(RandomController(task), seeds, STEPS, steps=steps)
    return task.schema.flatten_batch(played.observations), played.lengths


def with_recorded_schema(
    task: Task, recorded: str | None, describe: DescriptionLike | None
) -> Task:
    """A run of version 0.1 recorded none. It read states whole, and named by place alone."""
    name = task.environment.name
    if recorded is not None:
        schema = schema_from_json(recorded, source="run.json")
        check_fits(schema, task.schema, policy="This run", env=name)
        return dataclasses.replace(task, schema=schema)
    with task.environment.make() as env:
        plain = schema_of_spaces(env.observation_space, env.action_space)
        metadata = {**env.unwrapped.metadata, **env.metadata}
    return dataclasses.replace(
        task, schema=named_schema(plain, name, metadata, describe)[0].undecoded
    )
