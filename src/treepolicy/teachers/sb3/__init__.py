"""Reads neural agents as teachers, without running the code in their files."""

from treepolicy.teachers.sb3.folders import holds_model
from treepolicy.teachers.sb3.reading import read_teacher
from treepolicy.teachers.sb3.records import recorded_env

__all__ = ["holds_model", "read_teacher", "recorded_env"]
