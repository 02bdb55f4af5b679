"""MOVED: delete when no caller is left."""

from treepolicy.language.parser import FUNCTIONS  # noqa: F401
from treepolicy.policy.signals.scope import parse_signals as read_texts  # noqa: F401
