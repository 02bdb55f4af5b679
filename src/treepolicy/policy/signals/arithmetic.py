"""MOVED: delete when no caller is left."""
# ruff: noqa

from treepolicy.language.arithmetic import ON_ARRAYS, ON_NUMBERS, Function, Operations, as_function
