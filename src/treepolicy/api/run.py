"""`Run`: a finished run folder."""

import os
from functools import cached_property
from typing import Any

from treepolicy.api.show import describe_return, describe_size, show_rules
from treepolicy.environments.loading import load
from treepolicy.errors import PolicyError
from treepolicy.files import PathLike
from treepolicy.graph import TreePolicy
from treepolicy.training.run_folder import RunFolder, read_json


class Run(os.PathLike[str]):
    """Stands for its folder wherever a path or a POLICY is taken."""

    def __init__(self, path: PathLike) -> None:
        self._folder = RunFolder(path)
        self.path = self._folder.path
        self.evaluation = read_json(self._folder.evaluation)

    @cached_property
    def policy(self) -> TreePolicy:
        if not self._folder.policy.exists():
            raise PolicyError(f"{self.path} holds an MLP baseline, which has no rules.")
        return load(self._folder.policy)

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r}, mean_return={self.evaluation['mean_return']:.5g})"

    def __str__(self) -> str:
        result = self.evaluation
        lines = [f"Test return: {describe_return(result)}"]
        if "n_splits" in result:
            lines = [show_rules(self.policy), *lines, f"Size: {describe_size(result)}"]
        if before := result.get("unsimplified"):
            lines.append(
                f"Before simplifying: {before['mean_return']:.5g} with {describe_size(before)}"
            )
        if teacher := result.get("teacher"):
            size = f", {teacher['n_parameters']:,} parameters" if teacher["n_parameters"] else ""
            lines.append(
                f"Teacher: {teacher['mean_return']:.5g} on the same episodes{size}; "
                f"the student agrees on {teacher['agreement']:.1%} of its steps"
            )
        return "\n".join([*lines, f"Saved in {self.path}"])

    def to_dict(self) -> dict[str, Any]:
        return {"path": str(self.path), **self.evaluation}
