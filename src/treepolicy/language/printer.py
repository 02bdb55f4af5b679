"""The one printer of expressions: it writes a tree as text that parses to the same tree."""

import math

from treepolicy.errors import InputError
from treepolicy.language.expression import COMPARISONS, Expression, unchained
from treepolicy.language.literals import format_bound, format_name
from treepolicy.language.parser import MIRRORED
from treepolicy.language.scope import Scope

# A space at which a line may break. No name holds one, once it is quoted or made printable.
GAP = "\n"

_PRECEDENCE = {"or": 1, "and": 2, "not": 3, "+": 5, "-": 5, "*": 6, "/": 6, "neg": 7}
_PRECEDENCE |= dict.fromkeys(COMPARISONS, 4)


def format_expression(tree: Expression, scope: Scope, least: int = 0) -> str:
    """In brackets, if it binds less tightly than `least`."""
    if tree.op == "number":
        return format_bound(tree.value)
    if not tree.operands:
        return _name(tree, scope)
    if tree.op not in _PRECEDENCE:
        is_chain = tree.op in ("min", "max")
        arguments = [node for _, node in unchained(tree, tree.op)] if is_chain else tree.operands
        return f"{tree.op}({', '.join(format_expression(node, scope) for node in arguments)})"
    level, left, right = _PRECEDENCE[tree.op], tree.operands[0], tree.operands[-1]
    if tree.op in ("not", "neg"):
        text = ("not " if tree.op == "not" else "-") + format_expression(left, scope, level)
    elif tree.op in COMPARISONS:
        first = _side(left, right, MIRRORED[tree.op], scope)
        second = _side(right, left, tree.op, scope)
        text = f"{first} {tree.op} {_labelled(right, second, left, scope)}"
    else:
        first = format_expression(left, scope, level)
        text = f"{first} {tree.op} {format_expression(right, scope, level + 1)}"
    return f"({text})" if level < least else text


def _side(tree: Expression, other: Expression, relation: str, scope: Scope) -> str:
    """Beside a float32, 0.3 already means 0.3f."""
    text = format_expression(tree, scope, _PRECEDENCE[relation] + 1)
    is_single = tree.op == "number" and text.endswith("f") and math.isfinite(tree.value)
    is_implied = is_single and scope.literal(other, relation, float(text[:-1])) == tree.value
    return text[:-1] if is_implied else text


def _labelled(right: Expression, text: str, left: Expression, scope: Scope) -> str:
    """The right side of a comparison, by name if the left side has names for its values."""
    labels = scope.origin(left).labels
    for label, value in labels.items():
        if right.op == "number" and right.value == value:
            return text if label == text else format_name(label)
    starts = (start for label in labels for start in (label, format_name(label)))
    looks_like_label = any(f"{text} ".startswith(f"{start} ") for start in starts)
    return f"({text})" if looks_like_label else text


def _name(place: Expression, scope: Scope) -> str:
    name = scope.variables[place].name
    is_hidden = scope.names[name] != place
    if place.op == "action" and len(scope.action_names) == 1 and (is_hidden or name == "action"):
        return "action"
    if is_hidden:
        raise InputError(
            f"A signal reads the {place.op} '{name}', so nothing else may have that name."
        )
    return format_name(name)


def with_signs(addends: list[tuple[float, str]]) -> list[str]:
    """The pieces of a sum, from each addend's value and the text of its size."""
    (lead, first), *rest = addends
    signed = [f"{'-' if value < 0 else '+'} {text}" for value, text in rest]
    return [f"-{first}" if lead < 0 else first, *signed]


def wrap(text: str, width: int, *, first: str = "", later: str = "") -> list[str]:
    """Fill lines, breaking only at a `GAP`. The first starts with `first`, the others `later`."""
    lines: list[str] = []
    for piece in text.split(GAP):
        if lines and len(lines[-1]) + 1 + len(piece) <= width:
            lines[-1] += f" {piece}"
        else:
            lines.append((later if lines else first) + piece)
    return lines
