"""MOVED: delete when no caller is left."""
# ruff: noqa

from treepolicy.policy.printing.layout import Decision, lay_out
