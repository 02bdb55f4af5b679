"""Bumpless transfer: in manual, an integral is set so that the rules agree with the operator.

Control engineers call this back-calculation. Memory that reads the action needs
nothing here, since it records whichever action was taken.
"""

import functools
from collections.abc import Callable

from treepolicy.errors import UnsupportedError
from treepolicy.language.expression import TRUTH_OPS, Expression, apply, number
from treepolicy.policy import Graph, Output, TreePolicy
from treepolicy.policy.arrays import Terms, terms_of
from treepolicy.policy.faults import column_expressions, folded, weighted_sum

_ZERO, _ONE = number(0), number(1)

Slope = Callable[[Expression], Expression]


def tracking_updates(policy: TreePolicy) -> dict[int, Expression]:
    """For each slot that holds an integral which drives an actuator, its content after a step."""
    schema, integrals, updates = policy.schema, _integrals(policy), dict[int, Expression]()
    columns = column_expressions(schema)
    slopes: dict[int, Slope] = {
        slot: functools.cache(functools.partial(_slope, policy, integral))
        for slot, (integral, _, _) in integrals.items()
    }
    drivers: dict[int, str] = {}
    answered = [(graph, o.index) for actions, graph in policy.heads for o in actions.outputs]
    for output, (graph, index) in zip(schema.actions.outputs, answered, strict=True):
        sums = zip(graph.leaf_weights[:, index], graph.leaf_biases[:, index], strict=True)
        leaves = [_corrections(terms_of(w), bias, output, columns, slopes) for w, bias in sums]
        for slot in sorted(set[int]().union(*leaves)):
            name, (integral, low, high) = schema.program.updates[slot][0], integrals[slot]
            if drivers.setdefault(slot, output.name) != output.name:
                raise UnsupportedError(
                    f"--manual: the integral in '{name}' drives both '{drivers[slot]}' and "
                    f"'{output.name}', and cannot follow both. Give each an integral of its own."
                )
            if output.curve:
                raise UnsupportedError(
                    f"--manual: the integral in '{name}' cannot follow '{output.name}' through "
                    f"{output.rule}. Write the action as a clipped sum."
                )
            if change := _of_reached_leaf(graph, [leaf.get(slot) for leaf in leaves], columns):
                updates[slot] = apply("clip", apply("+", integral, change), low, high)
                # A gain may be 0 for now. The clip must not make that quotient one to remember.
                if any(p.op == "/" and not p.operands[1].is_constant for p in change.walk()):
                    updates[slot] = apply("+", updates[slot], apply("*", _ZERO, change))
    return updates


def _integrals(policy: TreePolicy) -> dict[int, tuple[Expression, Expression, Expression]]:
    """By slot: where the rules read it, and its ends. Its update is `clip(itself + x, ...)`."""
    program, found = policy.schema.program, {}
    for slot, (_, update) in enumerate(program.updates):
        tree = program.values[update.index][1] if update.op == "value" else update
        if tree.op == "clip" and tree.operands[0].op == "+":
            last = tree.operands[0].operands[0]
            if update.op == "value" and last == Expression("state", index=slot):
                found[slot] = (update, tree.operands[1], tree.operands[2])
            elif update.op != "value" and tree.operands[1].op != "min":  # It sums the action.
                found[slot] = (last, tree.operands[1], tree.operands[2])
    return found


def _corrections(
    terms: Terms, bias: float, output: Output, columns: list[Expression], slopes: dict[int, Slope]
) -> dict[int, Expression]:
    """By how much each integral of a leaf's sum must move for it to equal the action that was
    taken. The first that can follow does it all, as the inner one of a cascade.
    """
    total = apply("+", weighted_sum(terms, columns), number(bias))
    gap = apply("-", Expression("action", index=output.index), total)
    changes, refusals = dict[int, Expression](), []
    for slot, slope in slopes.items():
        try:
            gain = _sum([_product(number(weight), slope(columns[c])) for c, weight in terms])
        except UnsupportedError as refusal:
            refusals.append(refusal)
            continue
        if gain != _ZERO:
            changes[slot] = _ZERO if changes else apply("/", gap, gain)
    if refusals and not changes:
        raise refusals[0]
    return changes


def _of_reached_leaf(
    graph: Graph, changes: list[Expression | None], columns: list[Expression]
) -> Expression | None:
    """None if the integral moves for no leaf."""
    if (usual := next((one for one in changes if one not in (None, _ZERO)), None)) is None:
        return None
    # While a guard or a limit answers instead, the integral follows the first leaf that reads it.
    nodes = [usual] * graph.n_splits + [change or usual for change in changes]
    for split, (asked, threshold, no, yes) in reversed(list(enumerate(graph.splits))):
        holds = apply(">", weighted_sum(asked, columns), number(threshold))
        is_same = nodes[yes] == nodes[no]
        nodes[split] = nodes[yes] if is_same else apply("select", holds, nodes[yes], nodes[no])
    return nodes[0]


def _slope(policy: TreePolicy, integral: Expression, tree: Expression) -> Expression:
    """The derivative of `tree` by the integral, as though no limit held it."""
    op, operands = tree.op, tree.operands
    if tree == integral:
        return _ONE
    if op == "value":
        name, value = policy.schema.program.values[tree.index]
        slope = _slope(policy, integral, value)
        if slope != _ZERO and any(part.op == "state" for part in value.walk()):
            raise UnsupportedError(
                f"--manual: an integral cannot follow the action through the memory in '{name}'. "
                "Let the action read the integral itself."
            )
        return slope
    slopes = [_slope(policy, integral, operand) for operand in operands]
    if op in TRUTH_OPS or all(each == _ZERO for each in slopes[op == "select" :]):
        return _ZERO
    is_limit = op in ("min", "max", "clip") and slopes.count(_ZERO) == len(slopes) - 1
    if op == "+" or is_limit:
        return _sum(slopes)
    if op in ("-", "neg"):
        return _sum([*slopes[:-1], _product(number(-1), slopes[-1])])
    if op == "*":
        return _sum([_product(slopes[0], operands[1]), _product(operands[0], slopes[1])])
    if op == "/" and slopes[1] == _ZERO:
        return apply("/", slopes[0], operands[1])
    if op == "select":
        return apply("select", operands[0], *slopes[1:])
    raise UnsupportedError(f"--manual: an integral cannot follow the action through '{op}'.")


def _sum(addends: list[Expression]) -> Expression:
    if all(addend.op == "number" for addend in addends):
        return number(sum(addend.value for addend in addends))
    return folded("+", [addend for addend in addends if addend != _ZERO])


def _product(a: Expression, b: Expression) -> Expression:
    if _ZERO in (a, b) or a.op == b.op == "number":
        return number(a.value * b.value)
    return b if a == _ONE else a if b == _ONE else apply("*", a, b)
