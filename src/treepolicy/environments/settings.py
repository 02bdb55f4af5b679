"""What sets a task apart from its bare id, from the fields of a `Provenance`."""

import json
from collections.abc import Mapping
from typing import Any

from treepolicy.phrasing import counted
from treepolicy.privacy import redact


def settings_of(fields: Mapping[str, Any]) -> dict[str, Any]:
    """For JSON. Those at their defaults are left out."""
    keys = ("env_kwargs", "max_episode_steps", "env_wrapper", "frame_stack")
    settings = {key: redact(fields[key]) for key in keys if fields[key]}
    return {key: list(v) if isinstance(v, tuple) else v for key, v in settings.items()}


def describe_settings(fields: Mapping[str, Any]) -> str:
    """Words to follow the environment's name; none if all are the defaults."""
    parts = []
    if (kwargs := redact(fields["env_kwargs"])) is None:
        parts.append("with arguments that a file cannot hold")
    elif kwargs:
        parts.append(f"with {json.dumps(kwargs, ensure_ascii=False)}")
    if limit := fields["max_episode_steps"]:
        parts.append(f"for at most {counted(limit, 'step')}")
    if wrappers := redact(fields["env_wrapper"]):
        parts.append(f"wrapped in {json.dumps(wrappers, ensure_ascii=False)[1:-1]}")
    if frames := fields["frame_stack"]:
        parts.append(f"stacking {frames} frames")
    return " ".join(parts)
