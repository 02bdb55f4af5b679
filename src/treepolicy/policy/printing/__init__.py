"""Writes a policy as rules, and words its splits and leaves for every other view."""

from treepolicy.policy.printing.formatter import NodeFormatter
from treepolicy.policy.printing.rules import format_rules

__all__ = ["NodeFormatter", "format_rules"]
