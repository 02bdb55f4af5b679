"""Rule text: writing a policy as if / elif / else, and reading it back."""

from treepolicy.graph.rules.spelling import format_number
from treepolicy.graph.rules.wording import Wording, with_commas, wrap
from treepolicy.graph.rules.writing import format_rules

__all__ = ["Wording", "format_number", "format_rules", "with_commas", "wrap"]
