"""The one language of rules, signals, claims and limits: its lexer, its parser and its printer.

It knows nothing of policies. `policy.parsing` and `policy.printing` make rules files of it.
"""

from treepolicy.language.expression import Expression
from treepolicy.language.linear import read_number, read_range, to_condition
from treepolicy.language.literals import format_number
from treepolicy.language.parameters import take_constants
from treepolicy.language.parser import read_expression
from treepolicy.language.printer import GAP, format_expression, wrap
from treepolicy.language.scope import Scope, Variable
from treepolicy.language.tokens import Source, Statement

__all__ = [
    "GAP",
    "Expression",
    "Scope",
    "Source",
    "Statement",
    "Variable",
    "format_expression",
    "format_number",
    "read_expression",
    "read_number",
    "read_range",
    "take_constants",
    "to_condition",
    "wrap",
]
