"""Reads neural agents as teachers, without running the code in their files."""

from treepolicy.sb3.teachers.folders import holds_model
from treepolicy.sb3.teachers.reading import read_teacher
from treepolicy.sb3.teachers.records import recorded_env

__all__ = ["holds_model", "read_teacher", "recorded_env"]
