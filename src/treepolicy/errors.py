"""The error types. Each is a mistake that the user can mend, so its message says how."""

import importlib
from enum import IntEnum
from types import ModuleType


class ExitCode(IntEnum):
    """How a command ends. A result that can fail has one of these as its `exit_code`."""

    OK = 0
    NOT_MET = 1
    MISTAKE = 2
    UNDECIDED = 3
    INTERRUPTED = 130

    @classmethod
    def of(cls, is_met: bool | None) -> "ExitCode":
        """For something that was checked. None is undecided."""
        return cls.UNDECIDED if is_met is None else cls.OK if is_met else cls.NOT_MET


class TreePolicyError(ValueError):
    """Base of every refusal. The command line prints its message and exits with 2."""


class InputError(TreePolicyError):
    """An argument, an observation or a file's content is wrong."""


class KeywordError(InputError, TypeError):
    """A function was given a keyword that it does not take."""


class DivergedError(InputError):
    """Reinforcement learning has made its weights NaN."""


class PolicyError(TreePolicyError):
    """A policy is missing, damaged, or made for other spaces."""


class EnvError(TreePolicyError):
    """An environment cannot be made, or misbehaves."""


class TeacherError(TreePolicyError):
    """A neural agent cannot be read or reproduced."""


class UnsupportedError(TreePolicyError):
    """The request is well formed, but outside what treepolicy does."""


class OutputError(TreePolicyError):
    """A result cannot be written."""


class MissingExtraError(TreePolicyError):
    """An optional dependency is not installed."""

    @classmethod
    def of(cls, extra: str, purpose: str) -> "MissingExtraError":
        return cls(
            f"{purpose} needs the '{extra}' extra. "
            f'Run pip install ".[{extra}]" in your treepolicy checkout.'
        )


def import_extra(module: str, *, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say which extra provides it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError.of(extra, purpose) from error
