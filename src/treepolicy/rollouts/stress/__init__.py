"""Stress tests: the worst episodes within the ranges, scenarios and seeds of the requirements."""

from treepolicy.rollouts.stress.findings import Stress, stress_test
from treepolicy.rollouts.stress.worst_cases import worst_seeds

__all__ = ["Stress", "stress_test", "worst_seeds"]
