"""MOVED: delete when no caller is left."""
# ruff: noqa

from treepolicy.language.expression import (
    COMPARISONS,
    MEMORY_OPS,
    NAMED_OPS,
    TRUTH_OPS,
    Expression,
    apply,
    number,
)
