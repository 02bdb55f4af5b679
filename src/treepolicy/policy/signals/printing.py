"""Writes a signal's tree as text that parses to the same tree."""

from treepolicy.errors import InputError
from treepolicy.language.literals import format_bound, format_name
from treepolicy.policy.signals.expression import COMPARISONS, Expression
from treepolicy.policy.signals.scope import Scope

_PRECEDENCE = {"or": 1, "and": 2, "not": 3, "+": 5, "-": 5, "*": 6, "/": 6, "neg": 7}
_PRECEDENCE |= dict.fromkeys(COMPARISONS, 4)


def format_expression(tree: Expression, scope: Scope) -> str:
    def operand(node: Expression, least: int) -> str:
        text = format_expression(node, scope)
        return f"({text})" if _PRECEDENCE.get(node.op, least) < least else text

    if tree.op == "number":
        return format_bound(tree.value)
    if not tree.operands:
        return _name(tree, scope)
    if tree.op not in _PRECEDENCE:
        arguments = list(tree.operands)
        while tree.op in ("min", "max") and arguments[0].op == tree.op:
            arguments[:1] = arguments[0].operands
        return f"{tree.op}({', '.join(operand(node, 0) for node in arguments)})"
    level, left, right = _PRECEDENCE[tree.op], tree.operands[0], tree.operands[-1]
    if tree.op in ("not", "neg"):
        return ("not " if tree.op == "not" else "-") + operand(left, level)
    if tree.op not in COMPARISONS:
        return f"{operand(left, level)} {tree.op} {operand(right, level + 1)}"
    compared = _compared_to(right, operand(right, level + 1), scope.labels_of(left))
    return f"{operand(left, level + 1)} {tree.op} {compared}"


def _compared_to(tree: Expression, text: str, labels: dict[str, int]) -> str:
    """The right side of a comparison, whose left side has these names for its values."""
    for label, value in labels.items():
        if tree.op == "number" and tree.value == value:
            return text if label == text else format_name(label)
    starts = (start for label in labels for start in (label, format_name(label)))
    looks_like_label = any(f"{text} ".startswith(f"{start} ") for start in starts)
    return f"({text})" if looks_like_label else text


def _name(place: Expression, scope: Scope) -> str:
    name = scope.name_of(place)
    is_hidden = scope.places[name] != place
    if place.op == "action" and scope.actions.size == 1 and (is_hidden or name == "action"):
        return "action"
    if is_hidden:
        raise InputError(f"A signal reads the action '{name}', so nothing else may have that name.")
    return format_name(name)
