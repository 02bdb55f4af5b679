"""MOVED: delete when no caller is left."""
# ruff: noqa

from treepolicy.policy.notes import as_comments, carried, joined, notes_by_node
