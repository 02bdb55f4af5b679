"""What a simplification found."""

from dataclasses import dataclass

from treepolicy.graph import TreePolicy
from treepolicy.search.referee import Bar, Scored


@dataclass(frozen=True)
class Outcome:
    """`before`, `after` and `bar` are None if it was interrupted before any validation.

    `unmet` has a sentence for each goal that `policy` misses. `frontier` is largest first.
    """

    policy: TreePolicy
    env_steps: int
    interrupted: bool = False
    before: Scored | None = None
    after: Scored | None = None
    bar: Bar | None = None
    unmet: tuple[str, ...] = ()
    frontier: tuple[Scored, ...] = ()
