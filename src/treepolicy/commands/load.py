"""`load` and `from_rules`, and the checks on the file that a verb writes a policy to."""

import os
from pathlib import Path
from typing import Any

from treepolicy.commands.options import FromRulesRequest, LoadRequest
from treepolicy.environments.loading import find_policy, load_with_task, read_policy, read_rules
from treepolicy.errors import InputError
from treepolicy.files import PathLike
from treepolicy.policy import TreePolicy


@LoadRequest.command
def load(request: LoadRequest) -> TreePolicy:
    """Read a policy.json, a run folder, a rules file, a shipped agent by name, a fitted
    scikit-learn tree, or the path of a saved model whose policy is "DTSemNetPolicy".

    Only rules written from nothing need `env`, which gives them their features and actions. Any
    other policy is matched to it by name. `describe` gives the policy other names and units.
    """
    if request.env is None:
        return read_policy(request.policy, **request.env_options)
    return load_with_task(request.policy, request.env, **request.env_options)[0]


@FromRulesRequest.command
def from_rules(request: FromRulesRequest) -> TreePolicy:
    """The policy that `text` describes. Rules without a header take their names from `env`."""
    if not isinstance(request.text, str):
        raise InputError("from_rules takes the text of the rules. To read a file, use load.")
    return read_rules(request.text, request.env, source="The rules", **request.env_options)


def policy_path(out: PathLike | None, verb: str) -> Path | None:
    """Where a command is to write its policy, checked before any long work."""
    if out is not None and Path(out).suffix.lower() != ".json":
        raise InputError(
            f"{verb} writes a policy file, so name one that ends in .json, not {out}. "
            "`treepolicy export` turns it into other formats."
        )
    return None if out is None else Path(out)


def is_stored_in(policy: Any, file: PathLike) -> bool:
    is_named = isinstance(policy, str | os.PathLike)
    return is_named and Path(file).is_file() and find_policy(policy).samefile(file)
