"""Rule text: writing a policy as if / elif / else, and reading it back."""

from treepolicy.language.formatter import NodeFormatter, with_commas, wrap
from treepolicy.language.literals import format_number
from treepolicy.language.printing import format_rules

__all__ = ["NodeFormatter", "format_number", "format_rules", "with_commas", "wrap"]
