"""Writes the command that repeats a call, for a policy's provenance."""

import json
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from treepolicy.environments.environment import Environment
from treepolicy.environments.wrappers import as_word, needs_naming


def command_line(*words: object, **flags: Any) -> str:
    """A flag that is None, False or empty is left out. A Python object stands as a placeholder."""
    parts = ["treepolicy", *map(_word, words)]
    for name, value in flags.items():
        if values := list(_values(value)):
            parts += ["--" + name.replace("_", "-"), *([] if value is True else values)]
    return shlex.join(parts)


def env_flags(environment: Environment) -> dict[str, Any]:
    return {
        "env": environment.reference or environment,
        "env_kwargs": environment.kwargs,
        "max_episode_steps": environment.max_episode_steps,
        "gym_packages": environment.packages,
        "env_wrapper": [as_word(wrapper.entry) for wrapper in environment.wrappers],
        "frame_stack": environment.frame_stack,
        "action_mask": environment.action_mask,
    }


def code_flags(environment: Environment) -> dict[str, Any]:
    """What a command on a saved run or policy must name again, since no stored file runs code."""
    flags: dict[str, Any] = {"gym_packages": list(environment.packages)}
    if needs_naming(environment.provenance()["env_wrapper"]):
        flags["env_wrapper"] = env_flags(environment)["env_wrapper"]
    return {"env": environment.reference if ":" in (environment.reference or "") else None, **flags}


def _values(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            is_word = isinstance(item, str) and re.fullmatch(r"[a-z][\w.]*", item)
            yield f"{key}:{item if is_word else json.dumps(item, default=_word)}"
    elif isinstance(value, list | tuple):
        yield from map(_word, value)
    elif value is not None and value is not False:
        yield _word(value)


def _word(value: object) -> str:
    if isinstance(value, os.PathLike):
        return str(os.fspath(value))
    return str(value) if isinstance(value, str | int | float) else f"<{type(value).__name__}>"
