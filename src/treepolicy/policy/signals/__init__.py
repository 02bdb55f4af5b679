"""Signals: named inputs that a policy computes from the observation and from the past."""

from treepolicy.language import Expression
from treepolicy.policy.signals.program import Program
from treepolicy.policy.signals.scope import Signal

__all__ = ["Expression", "Program", "Signal"]
