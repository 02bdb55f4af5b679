"""Reads rules files, and gives claims and fallbacks the names of a policy."""

from treepolicy.policy.parsing.equations import fallback_of
from treepolicy.policy.parsing.rules import parse_rules, with_settings
from treepolicy.policy.scopes import claim_scope, with_signals_for

__all__ = [
    "claim_scope",
    "fallback_of",
    "parse_rules",
    "with_settings",
    "with_signals_for",
]
