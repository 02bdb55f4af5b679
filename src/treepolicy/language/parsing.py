"""MOVED: delete when no caller is left."""
# ruff: noqa

from treepolicy.policy.parsing import parse_rules
