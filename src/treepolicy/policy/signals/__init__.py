"""Signals: named inputs that a policy computes from the observation and from the past."""

from treepolicy.policy.signals.expression import Expression, Signal
from treepolicy.policy.signals.program import Program

__all__ = ["Expression", "Program", "Signal"]
