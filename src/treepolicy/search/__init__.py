"""Makes a policy smaller, sparser and rounder, as far as its return allows."""

from treepolicy.search.journal import JournalledEvaluator
from treepolicy.search.outcome import Outcome
from treepolicy.search.schedule import simplify_policy
from treepolicy.search.settings import SimplificationSettings

__all__ = ["JournalledEvaluator", "Outcome", "SimplificationSettings", "simplify_policy"]
