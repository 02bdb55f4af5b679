"""From a command's `--requirements`, `--require`, `--vary` and `--no-requirements`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from treepolicy.environments.task import Task
from treepolicy.files import PathLike
from treepolicy.policy import TreePolicy
from treepolicy.verification.requirements.reading import Requirements, requirements_for


class RequirementOptions(NamedTuple):
    requirements: PathLike | None = None
    require: Sequence[str] = ()
    vary: Sequence[str] = ()
    no_requirements: bool = False

    def read(self, task: Task, policy: TreePolicy | None = None) -> Requirements:
        """A file replaces what the policy records, and single lines add to either."""
        return requirements_for(task, policy, **self._asdict())

    def flags(self) -> dict[str, Any]:
        return self._asdict()
