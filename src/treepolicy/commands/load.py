"""`load` and `from_rules`: a policy from a file, a folder, a name or text."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from treepolicy.environments.loading import (
    EnvOptions,
    PolicyLike,
    load_with_task,
    read_policy,
    read_rules,
)
from treepolicy.errors import InputError
from treepolicy.files import PathLike, check_writable
from treepolicy.policy import TreePolicy

if TYPE_CHECKING:
    from treepolicy.environments.environment import EnvLike


def load(
    policy: PolicyLike, env: EnvLike | None = None, **options: Unpack[EnvOptions]
) -> TreePolicy:
    """Read a policy.json, a run folder, a rules file, a shipped agent by name, a fitted
    scikit-learn tree, or the path of a saved model whose policy is "DTSemNetPolicy".

    Only rules written from nothing need `env`, which gives them their features and actions. Any
    other policy is matched to it by name. `describe` gives the policy other names and units.
    """
    if env is None:
        return read_policy(policy, None, **options)
    return load_with_task(policy, env, **options)[0]


def from_rules(text: str, env: EnvLike | None = None, **options: Unpack[EnvOptions]) -> TreePolicy:
    """The policy that `text` describes. Rules without a header take their names from `env`."""
    if not isinstance(text, str):
        raise InputError("from_rules takes the text of the rules. To read a file, use load.")
    return read_rules(text, env, source="The rules", **options)


def policy_path(out: PathLike | None, command: str) -> Path | None:
    """Where a command is to write its policy, checked before any long work."""
    if out is None:
        return None
    check_writable(out)
    if Path(out).suffix.lower() != ".json":
        raise InputError(
            f"{command} writes a policy file, so name one that ends in .json, not {out}. "
            "`treepolicy export` turns it into other formats."
        )
    return Path(out)
