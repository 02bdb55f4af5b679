"""Action heads: a named choice, a vector of numbers, or several of these.

All answer the same questions, so that a caller need not ask which one it has. A *leaf output* is
a class or the numbers before the output rule. *Teacher outputs* are a row of numbers for either
kind: a score for each choice, or again the numbers before the output rule.
"""

from treepolicy.policy.heads.base import ActionPart, Output
from treepolicy.policy.heads.continuous import ContinuousActions
from treepolicy.policy.heads.discrete import DiscreteActions
from treepolicy.policy.heads.multi import Head, MultiActions
from treepolicy.policy.heads.output_rules import OutputRule

Actions = Head | MultiActions

__all__ = [
    "ActionPart",
    "Actions",
    "ContinuousActions",
    "DiscreteActions",
    "Head",
    "MultiActions",
    "Output",
    "OutputRule",
    "default_action_name",
]


def default_action_name(place: int) -> str:
    """For a choice's value, or a number's place in the vector."""
    return f"action_{place}".replace("-", "minus_")
