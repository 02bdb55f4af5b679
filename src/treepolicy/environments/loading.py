"""What every verb starts with: from POLICY to a `TreePolicy`, and from ENV to its environment.

`options` are the keywords that go with `env`, which `EnvironmentOptions` declares and checks.
"""

from __future__ import annotations

import dataclasses
import os
import pkgutil
import zipfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from treepolicy import files
from treepolicy.errors import PolicyError
from treepolicy.files import PathLike
from treepolicy.phrasing import did_you_mean
from treepolicy.policy import MASK_KEY, Provenance, Schema, TreePolicy
from treepolicy.policy.storage import from_json, with_current_names
from treepolicy.resources import shipped_agents

if TYPE_CHECKING:
    from treepolicy.environments.environment import EnvLike
    from treepolicy.environments.task import Task

MAX_POLICY_BYTES = 64 * files.MEGABYTE

PolicyLike = TreePolicy | PathLike


def read_policy(policy: PolicyLike, env: EnvLike | None = None, **options: Any) -> TreePolicy:
    """Only rules without a header need `env`. That the policy fits it is not checked."""
    return _renamed(_read(policy, env, options), options.get("describe"))


def read_rules(text: str, env: EnvLike | Task | None, *, source: str, **options: Any) -> TreePolicy:
    from treepolicy.policy.parsing import parse_rules

    def ask_environment(recorded: Provenance) -> tuple[Schema, Provenance]:
        if env is None and recorded.env is None:
            raise PolicyError(
                f"{source}: no header names the features and actions. If this is rule text, "
                "pass --env (env= in Python) to take them from an environment."
            )
        task = load_task(env, recorded, **options)
        return task.schema, Provenance(**task.environment.provenance())

    return with_current_names(parse_rules(text, source=source, ask_environment=ask_environment))


def load_task(
    env: EnvLike | Task | None, recorded: Provenance | None = None, **options: Any
) -> Task:
    """The environment that the user named, or else the one `recorded`, with its named schema."""
    from treepolicy.environments.description_format import Description
    from treepolicy.environments.descriptions import describe_task
    from treepolicy.environments.environment import resolve_environment
    from treepolicy.environments.task import Task

    if isinstance(env, Task):
        return env
    given = Description.read(options.pop("describe", None))
    environment = resolve_environment(env, recorded=recorded, description=given, **options)
    return describe_task(environment, given)


def load_with_task(
    policy: PolicyLike, env: EnvLike | None = None, **options: Any
) -> tuple[TreePolicy, Task]:
    """A policy and the environment to play it in, matched to each other."""
    loaded = _read(policy, env, options)
    reads_mask = any(part.key == MASK_KEY for part in loaded.schema.parts)
    if options.get("action_mask") is not False and reads_mask:
        # Its rules read the mask as features too, so the task must keep them.
        task = load_task(env, loaded.provenance, **options | {"action_mask": False}).with_masks()
    else:
        task = load_task(env, loaded.provenance, **options)
    loaded = load_for_task(loaded, task, describe=options.get("describe"))
    return loaded, task.with_masks() if loaded.schema.masked else task


def load_for_task(
    policy: PolicyLike, task: Task, *, name: str = "The policy", describe: Any = None
) -> TreePolicy:
    """Matched to a task that is at hand. `describe` is the one that named the task, if any."""
    from treepolicy.environments.matching import matched

    # Rules without a header go by the description's names only if it is given.
    named = task.schema if describe is not None else task.undescribed
    loaded = _read(policy, dataclasses.replace(task, schema=named), {})
    return _renamed(matched(loaded, task, name), describe)


def _renamed(policy: TreePolicy, describe: Any) -> TreePolicy:
    if describe is None:
        return policy
    from treepolicy.environments.descriptions import renamed

    return dataclasses.replace(policy, schema=renamed(policy.schema, describe))


def _read(policy: Any, env: EnvLike | Task | None, options: dict[str, Any]) -> TreePolicy:
    if isinstance(policy, TreePolicy):
        return policy
    if not isinstance(policy, str | os.PathLike):
        return _converted(policy, None if env is None else load_task(env, **options))
    path = find_policy(policy)
    if zipfile.is_zipfile(path) or path.suffix.lower() == ".zip":
        # Only a checkpoint needs torch and the layers above this one.
        extract = pkgutil.resolve_name("treepolicy.sb3.extraction:extract")
        extracted: TreePolicy = extract(path, env=env and load_task(env, **options).environment)
        return extracted
    text = files.read_text(path, max_bytes=MAX_POLICY_BYTES)
    if path.suffix.lower() == ".json" or text.lstrip().startswith("{"):
        return from_json(text, source=str(path))
    return read_rules(text, env, source=str(path), **options)


def _converted(model: Any, task: Task | None) -> TreePolicy:
    from treepolicy.learners.scikit import is_scikit_tree, policy_of_tree

    if not is_scikit_tree(model):
        raise PolicyError(
            f"A {type(model).__name__} is not a policy. Pass a TreePolicy, a fitted scikit-learn "
            "tree, a file, a run folder or the name of a shipped agent."
        )
    if task is None:
        return policy_of_tree(model)
    return policy_of_tree(model, task.schema).with_provenance(**task.environment.provenance())


def find_policy(policy: PathLike) -> Path:
    path = Path(policy)
    if path.is_file():
        return path
    if (path / "policy.json").is_file():
        return path / "policy.json"
    agents = shipped_agents()
    if str(policy) in agents:
        return agents[str(policy)]
    if path.is_dir():
        raise PolicyError(f"The folder {path} holds no policy.json.")
    hint = did_you_mean(str(policy), agents) or " `treepolicy list` shows the agents."
    raise PolicyError(f"There is no file, run folder or shipped agent '{policy}'.{hint}")
