"""MOVED: delete when no caller is left."""
# ruff: noqa

from treepolicy.policy.printing.formatter import NodeFormatter
