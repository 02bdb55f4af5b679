"""From a command's `--requirements`, `--require`, `--vary` and `--no-requirements`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from treepolicy.environments.task import Task
from treepolicy.files import PathLike
from treepolicy.policy import TreePolicy
from treepolicy.verification.proofs.proving import refuse_vacuous
from treepolicy.verification.requirements.reading import (
    Requirements,
    read_requirements,
    with_signals_of,
)
from treepolicy.verification.requirements.scenario_env import check_scenarios


class RequirementOptions(NamedTuple):
    requirements: PathLike | None = None
    require: Sequence[str] = ()
    vary: Sequence[str] = ()
    no_requirements: bool = False

    def read(self, task: Task, policy: TreePolicy | None = None) -> Requirements:
        """A file replaces what the policy records, and single lines add to either."""
        recorded = () if policy is None or self.no_requirements else policy.provenance.requirements
        requirements = read_requirements(
            task.schema if policy is None else with_signals_of(task.schema, policy.schema),
            requirements=self.requirements,
            require=self.require,
            vary=self.vary,
            recorded=recorded,
        )
        refuse_vacuous(requirements.claims, policy)
        check_scenarios(task, requirements.scenarios)
        return requirements

    def flags(self) -> dict[str, Any]:
        return self._asdict()
