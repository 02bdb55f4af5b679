"""Makes a policy smaller, sparser and rounder, as far as its return allows."""

from treepolicy.search.outcome import Outcome
from treepolicy.search.plan import simplify_policy
from treepolicy.search.referee import Scored
from treepolicy.search.settings import SimplificationSettings

__all__ = ["Outcome", "Scored", "SimplificationSettings", "simplify_policy"]
