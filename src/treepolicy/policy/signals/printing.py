"""MOVED: delete when no caller is left."""
# ruff: noqa

from treepolicy.language.printer import format_expression
