"""MOVED: delete when no caller is left."""
# ruff: noqa

from treepolicy.policy.printing.precision import narrow_ranges
