"""What a simplification found."""

from dataclasses import dataclass

from treepolicy.policy import TreePolicy
from treepolicy.rollouts.candidates import Candidate
from treepolicy.rollouts.objective import Objective


@dataclass(frozen=True)
class Outcome:
    """`before`, `after` and `objective` are None if it was interrupted before any validation.

    `unmet` has a sentence for each goal that `policy` misses. `frontier` is largest first.
    `removed_unreached` holds the questions of a person's rules that are gone and had one answer.
    `resumed_steps` is the part of `env_steps` that was played before an interruption.
    """

    policy: TreePolicy
    env_steps: int
    interrupted: bool = False
    before: Candidate | None = None
    after: Candidate | None = None
    objective: Objective | None = None
    unmet: tuple[str, ...] = ()
    frontier: tuple[Candidate, ...] = ()
    removed_unreached: tuple[str, ...] = ()
    resumed_steps: int = 0
