"""Makes a policy smaller, sparser and rounder, as far as its return allows."""

from treepolicy.simplification.outcome import Outcome
from treepolicy.simplification.plan import simplify_policy
from treepolicy.simplification.referee import Scored
from treepolicy.simplification.settings import SimplificationSettings

__all__ = ["Outcome", "Scored", "SimplificationSettings", "simplify_policy"]
