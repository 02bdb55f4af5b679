"""Grows, shrinks and tunes policies on their real return."""

from treepolicy.search.loop import Round, SearchOutcome, run_search
from treepolicy.search.parameters import ParameterSpace
from treepolicy.search.settings import SearchSettings

__all__ = ["ParameterSpace", "Round", "SearchOutcome", "SearchSettings", "run_search"]
