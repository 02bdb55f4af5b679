"""Reads rules files and fallbacks."""

from treepolicy.policy.parsing.branches import fallback_of
from treepolicy.policy.parsing.rules import parse_rules, with_settings

__all__ = ["fallback_of", "parse_rules", "with_settings"]
