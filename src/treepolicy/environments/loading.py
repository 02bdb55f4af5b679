"""What every verb starts with: from POLICY to a `TreePolicy`, and from ENV to its environment."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from treepolicy.errors import PolicyError
from treepolicy.files import MEGABYTE, PathLike, check_writable, read_text, reserving
from treepolicy.phrasing import did_you_mean
from treepolicy.policy import Provenance, Schema, TreePolicy
from treepolicy.policy.storage import from_json
from treepolicy.resources import shipped_agents

if TYPE_CHECKING:
    from treepolicy.environments.environment import EnvLike
    from treepolicy.environments.task import Task

MAX_POLICY_BYTES = 64 * MEGABYTE

PolicyLike = TreePolicy | PathLike


class EnvOptions(TypedDict, total=False):
    """The keywords that go with `env`, in every function that takes one."""

    env_kwargs: Mapping[str, Any] | None
    max_episode_steps: int | None
    gym_packages: Sequence[str]
    env_wrapper: Any
    frame_stack: int | None
    action_mask: bool
    describe: PathLike | Mapping[str, Any] | None


def read_policy(
    policy: PolicyLike, env: EnvLike | None = None, **options: Unpack[EnvOptions]
) -> TreePolicy:
    """Only rules without a header need `env`. That the policy fits it is not checked."""
    _check_keywords(options)
    loaded = policy if isinstance(policy, TreePolicy) else _read(_find(policy), env, **options)
    if (describe := options.get("describe")) is None:
        return loaded
    from treepolicy.environments.descriptions import renamed

    return dataclasses.replace(loaded, schema=renamed(loaded.schema, describe))


def _check_keywords(options: Mapping[str, Any]) -> None:
    for key in options.keys() - EnvOptions.__annotations__.keys():
        raise TypeError(f"Unexpected keyword argument '{key}'.")


def _read(path: Path, env: EnvLike | None, **options: Unpack[EnvOptions]) -> TreePolicy:
    text = read_text(path, max_bytes=MAX_POLICY_BYTES)
    if path.suffix.lower() == ".json" or text.lstrip().startswith("{"):
        return from_json(text, source=str(path))
    return read_rules(text, env, source=str(path), **options)


def read_rules(
    text: str, env: EnvLike | None, *, source: str, **options: Unpack[EnvOptions]
) -> TreePolicy:
    from treepolicy.language.parsing import parse_rules

    def ask_environment(recorded: Provenance) -> tuple[Schema, Provenance]:
        if env is None and recorded.env is None:
            raise PolicyError(
                f"{source}: no header names the features and actions. If this is rule text, "
                "pass --env (env= in Python) to take them from an environment."
            )
        task = load_task(env, recorded, **options)
        return task.schema, Provenance(**task.environment.provenance())

    return parse_rules(text, source=source, ask_environment=ask_environment)


def _find(policy: Any) -> Path:
    try:
        path = Path(policy)
    except TypeError:
        raise PolicyError(
            f"A {type(policy).__name__} is not a policy. Pass a TreePolicy, a file, a run folder "
            "or the name of a shipped agent."
        ) from None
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


def updating(policy: Any, out: PathLike | None) -> AbstractContextManager[None]:
    """As `files.reserving`, for a command whose job it is to update a policy file in place."""
    if out is None or isinstance(policy, TreePolicy) or not Path(out).is_file():
        return reserving(out)
    check_writable(out)
    return reserving(None if _find(policy).samefile(out) else out)


def load_task(
    env: EnvLike | None, recorded: Provenance | None = None, **options: Unpack[EnvOptions]
) -> Task:
    """The environment that the user named, or else the one `recorded`, with its named schema."""
    from treepolicy.environments.descriptions import describe_task
    from treepolicy.environments.environment import resolve_environment

    _check_keywords(options)
    environment = resolve_environment(
        env,
        env_kwargs=options.get("env_kwargs"),
        max_episode_steps=options.get("max_episode_steps"),
        gym_packages=options.get("gym_packages", ()),
        env_wrapper=options.get("env_wrapper"),
        frame_stack=options.get("frame_stack"),
        action_mask=options.get("action_mask", False),
        recorded=recorded,
    )
    return describe_task(environment, options.get("describe"))


def load_with_task(
    policy: PolicyLike, env: EnvLike | None = None, **options: Unpack[EnvOptions]
) -> tuple[TreePolicy, Task]:
    """A policy and the environment to play it in, checked to fit each other."""
    from treepolicy.environments.spaces import check_fits

    loaded = read_policy(policy, env, **options)
    task = load_task(env, loaded.provenance, **options)
    check_fits(loaded.schema, task.schema, env=task.environment.name)
    return loaded, task.with_masks() if loaded.schema.masked else task
