"""Bumpless transfer: in manual, an integral is set so that the rules agree with the operator.

Control engineers call this back-calculation. Memory that reads the action needs
nothing here, since it records whichever action was taken.
"""

import functools
from collections.abc import Callable

from treepolicy.errors import UnsupportedError
from treepolicy.language.expression import TRUTH_OPS, Expression, apply, number
from treepolicy.policy import Graph, Output, TreePolicy
from treepolicy.policy.arrays import terms_of
from treepolicy.policy.faults import column_expressions, folded, weighted_sum

_ZERO, _ONE = number(0), number(1)

Slope = Callable[[Expression], Expression]


def tracking_updates(policy: TreePolicy) -> dict[int, Expression]:
    """For each slot that holds an integral which drives an actuator, its content after a step."""
    schema, updates = policy.schema, dict[int, Expression]()
    columns = column_expressions(schema)
    drivers: dict[int, str] = {}
    answered = [(graph, o.index) for actions, graph in policy.heads for o in actions.outputs]
    for output, (graph, index) in zip(schema.actions.outputs, answered, strict=True):
        for slot, (integral, low, high) in _integrals(policy).items():
            slope = functools.cache(functools.partial(_slope, policy, integral))
            if (change := _correction(graph, index, output, columns, slope)) is None:
                continue
            name = schema.program.updates[slot][0]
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
            if list(drivers.values()).count(output.name) == 1:  # One integral is enough.
                updates[slot] = apply("clip", apply("+", integral, change), low, high)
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


def _correction(
    graph: Graph, index: int, output: Output, columns: list[Expression], slope: Slope
) -> Expression | None:
    """By how much the integral must move for the leaf's sum to equal the action that was taken."""
    changes: list[Expression | None] = []
    for weights, bias in zip(graph.leaf_weights, graph.leaf_biases[:, index], strict=True):
        terms = terms_of(weights[index])
        gain = _sum([_product(number(weight), slope(columns[c])) for c, weight in terms])
        total = apply("+", weighted_sum(terms, columns), number(bias))
        change = apply("/", apply("-", Expression("action", index=output.index), total), gain)
        # A setting may make the gain zero. That quotient is not finite, and so is not remembered.
        changes.append(None if gain == _ZERO else change)
    if (usual := next(filter(None, changes), None)) is None:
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
        return _slope(policy, integral, policy.schema.program.values[tree.index][1])
    slopes = [_slope(policy, integral, operand) for operand in operands]
    if op in TRUTH_OPS or all(each == _ZERO for each in slopes[op == "select" :]):
        return _ZERO
    if op in ("+", "min", "max", "clip"):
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
