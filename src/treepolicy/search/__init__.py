"""Grows, shrinks and tunes policies on their real return."""

from treepolicy.search.loop import Outcome, Round, run_search
from treepolicy.search.parameters import ParameterSpace
from treepolicy.search.settings import SearchSettings

__all__ = ["Outcome", "ParameterSpace", "Round", "SearchSettings", "run_search"]
