"""`from_rules`: a policy from rule text, with an environment's names if the text has none."""

from __future__ import annotations

from typing import TYPE_CHECKING, Unpack

from treepolicy.environments.loading import EnvOptions, load_task
from treepolicy.errors import InputError, PolicyError
from treepolicy.graph import Provenance, Schema, TreePolicy
from treepolicy.graph.rules.parsing import parse_rules

if TYPE_CHECKING:
    from treepolicy.environments.environment import EnvLike


def from_rules(text: str, env: EnvLike | None = None, **options: Unpack[EnvOptions]) -> TreePolicy:
    """The policy that `text` describes. Rules without a header take their names from `env`."""
    if not isinstance(text, str):
        raise InputError("from_rules takes the text of the rules. To read a file, use load.")
    return read_rules(text, env, source="The rules", **options)


def read_rules(
    text: str, env: EnvLike | None, *, source: str, **options: Unpack[EnvOptions]
) -> TreePolicy:
    def ask_environment(recorded: Provenance) -> tuple[Schema, Provenance]:
        if env is None and recorded.env is None:
            raise PolicyError(
                f"{source}: no header names the features and actions. If this is rule text, "
                "pass --env (env= in Python) to take them from an environment."
            )
        task = load_task(env, recorded, **options)
        return task.schema, Provenance(**task.environment.provenance())

    return parse_rules(text, source=source, ask_environment=ask_environment)
