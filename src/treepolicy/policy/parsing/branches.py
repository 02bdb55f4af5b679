"""Reads the rules: if / elif / else with a split for each inequality, blocks, and what a leaf or
the fallback assigns to the actions.
"""

import graphlib
import math
from collections import deque
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from treepolicy.errors import InputError
from treepolicy.language import Scope, Statement, format_number, read_number
from treepolicy.language.conditions import Terms, branched
from treepolicy.language.linear import Sum
from treepolicy.language.literals import format_name
from treepolicy.language.parser import MAX_NESTING
from treepolicy.language.tokens import Token, look_up
from treepolicy.phrasing import did_you_mean
from treepolicy.policy.graph import Node
from treepolicy.policy.heads import Actions, Head, Output
from treepolicy.policy.notes import joined
from treepolicy.policy.scopes import RuleNames


def sections_of(statements: deque[Statement], actions: Actions) -> dict[Actions, deque[Statement]]:
    """For each head, its `decide` line with the names read, and the lines up to the next."""
    first = statements[0]
    if not actions.is_composite:
        raise first.error("'decide' is for an action with several heads. Leave this line out.")
    heads = {name: head for head in actions.heads for name in head.output_names}
    sections: dict[Head, deque[Statement]] = {}
    for statement in statements:
        if statement.indent == first.indent and statement.starts_with("decide"):
            statement.take()
            token, names = statement.peek(), statement.listed(statement.name)
            head = look_up(names[0], heads, "output", statement, token)
            if head in sections:
                raise statement.error(f"there are already rules that decide '{names[0]}'.", token)
            if len(names) != head.size or any(heads.get(name, head) != head for name in names):
                wanted = ", ".join(map(format_name, head.output_names))
                problem = f"each head has its own rules, so write 'decide {wanted}:'."
                raise statement.error(problem, token)
            sections[head] = deque()
        sections[head].append(statement)
    if missing := [name for name, head in heads.items() if head not in sections]:
        raise first.error(f"no rules decide {', '.join(missing)}. Add them.", first.tokens[0])
    return {head: sections[head] for head in actions.heads}


class BranchParser:
    """Reads the statements of one graph. Its `actions` then have the equations' output rule."""

    def __init__(
        self, statements: deque[Statement], actions: Actions, names: RuleNames, *, may_list: bool
    ) -> None:
        self._statements, self._names, self._source = statements, names, statements[0].source
        self.actions, self._may_list, self.has_lists = actions, may_list, False
        self._nodes: list[Node] = []
        self._blocks: dict[str, tuple[Node, Token]] = {}
        # Each `follow`: the block that it stands in, if any, the one that it names, and where.
        self._follows: dict[Node, tuple[str | None, str, Token]] = {}
        self._block: str | None = None
        # A head has one output rule, so its first equation that is more than a number decides it.
        self._uses_tanh: dict[Head, bool] = {}
        # The output of each bare number, that number, and the sum said to give it.
        self._constants: list[tuple[int, Sum, float | None]] = []
        self._root = self._read_all()
        self._check_blocks()
        self._settle_output_rules()

    def table(self, *, shares_leaves: bool) -> dict[Node, Node]:
        """What each node stands for, from the root on. A `follow` is the first of its block."""
        table = {node: node for node in (self._root, *self._nodes)}
        first_with: dict[object, Node] = {}
        for node in self._nodes if shares_leaves else ():
            if not (node.children or any(one.terms for one in node.sums)):
                constants = (*node.classes, *(one.constant for one in node.sums))
                table[node] = first = first_with.setdefault(constants, node)
                first.note = joined(first.note, node.note)
        for follow in self._follows:
            node = follow
            while node in self._follows:
                node = self._blocks[self._follows[node][1]][0]
            table[follow] = table[node]
        return table

    def _read_all(self) -> Node:
        main, first = None, self._statements[0]
        if first.position:  # It is a `decide` line.
            main = self._after_colon(self._statements.popleft(), 0, first.take_note())
        while self._statements:
            statement, self._block = self._statements.popleft(), None
            if statement.indent == first.indent and statement.starts_with("block"):
                statement.take()
                token, name = statement.peek(), statement.label()
                if name in self._blocks:
                    raise statement.error(f"there is already a block '{name}'.", token)
                self._block = name
                self._blocks[name] = self._after_colon(statement, 1, statement.take_note()), token
            elif main is None and statement.indent == first.indent:
                main = self._body(statement, 0, "")
            else:
                raise _unreachable_line(statement)
        if main is None:
            raise first.error("there are only blocks here. Add the rules.", first.tokens[0])
        return main

    def _check_blocks(self) -> None:
        def error(problem: str, block: str) -> InputError:
            return self._source.error(self._blocks[block][1].start, problem)

        order = graphlib.TopologicalSorter[str | None]()
        for block, name, token in self._follows.values():
            if name not in self._blocks:
                problem = f"there is no block '{name}'.{did_you_mean(name, self._blocks)}"
                raise self._source.error(token.start, problem)
            order.add(block, name)
        followed = {name for _, name, _ in self._follows.values()}
        if unused := [name for name in self._blocks if name not in followed]:
            raise error("no rule follows this block. Use it, or delete it.", unused[0])
        try:
            order.prepare()
        except graphlib.CycleError as found:
            cycle = found.args[1][::-1]
            raise error(
                f"this block leads back to itself: {' -> '.join(cycle)}.", cycle[0]
            ) from None

    def _after_colon(self, statement: Statement, depth: int, note: str = "") -> Node:
        """The `note` of an `else` or a `block` line goes to the node that follows."""
        statement.expect(":")
        if not statement.is_finished:
            return self._body(statement, depth, note)
        if not self._statements or self._statements[0].indent <= statement.indent:
            raise statement.error("an action or an 'if' must follow, indented, on the next line.")
        return self._body(self._statements.popleft(), depth, note)

    def _body(self, statement: Statement, depth: int, note: str) -> Node:
        """What is done in one branch, from its first statement on."""
        if depth > MAX_NESTING:
            raise statement.error(f"rules nest at most {MAX_NESTING} deep. Use elif or a block.")
        if statement.peek().matches("if"):
            if statement.position:
                raise statement.error("start this 'if' on a line of its own.")
            return self._branches(statement, depth, note)
        if statement.peek().matches("elif", "else") or statement.starts_with("signal"):
            raise _unreachable_line(statement)
        node = Node(joined(note, statement.take_note()))
        if statement.starts_with("follow"):
            statement.take()
            if statement.peek(1).kind != "end":
                statement.accept("block")
            token = statement.peek()
            self._follows[node] = self._block, statement.label(), token
        elif self.actions.is_regression:
            node.sums = self._equations(lines := self._equation_lines(statement))
            node.note = joined(node.note, *(line.take_note() for line in lines))
            self._nodes.append(node)
        else:
            node.classes = self._choice(statement)
            self._nodes.append(node)
        statement.finish()
        return node

    def _branches(self, first: Statement, depth: int, note: str) -> Node:
        statement, cases = first, []
        while statement.take().matches("if", "elif") or statement.accept("if"):
            condition, note = self._names.condition(statement), joined(note, statement.take_note())
            cases.append((condition, note, self._after_colon(statement, depth + 1)))
            following, note = self._statements.popleft() if self._statements else None, ""
            if following and following.indent > first.indent:
                raise _unreachable_line(following)
            is_beside = following and following.indent == first.indent
            if not (following and is_beside and following.peek().matches("elif", "else")):
                problem = "this 'if' needs an 'else', so that every observation has an action."
                raise first.error(problem, first.tokens[0])
            statement = following
        node = self._after_colon(statement, depth + 1, statement.take_note())
        for condition, note, then in reversed(cases):
            # A `follow` leaves its note to the rule that leads there, since others share the block.
            notes = (child.note for child in (then, node) if child in self._follows)
            node = branched(condition, node, then, partial(self._split, joined(note, *notes)))
        return node

    def _split(self, note: str, terms: Terms, threshold: float, no: Node, yes: Node) -> Node:
        self._nodes.append(Node(note, terms, threshold, (no, yes)))
        return self._nodes[-1]

    def _choice(self, statement: Statement) -> tuple[int, ...]:
        (output,), token = self.actions.outputs, statement.peek()
        if statement.accept("action"):
            statement.expect("=")
        elif output.name != "action" and statement.peek(1).matches("="):
            if statement.name() != output.name:
                raise statement.error(f"these rules decide only '{output.name}'.", token)
            statement.take()
        else:
            statement.accept("return")
        classes: list[int] = []
        while not classes or (self._may_list and statement.accept(",")):
            token = statement.peek()
            if (index := _read_choice(statement, output, "action")) in classes:
                raise statement.error("this action is already in the list.", token)
            classes.append(index)
        self.has_lists |= len(classes) > 1
        return tuple(classes)

    def _equation_lines(self, first: Statement) -> list[Statement]:
        lines = [first]
        while not first.position and self._statements:
            following = self._statements[0]
            if following.indent != first.indent or not following.peek(1).matches("="):
                break
            lines.append(self._statements.popleft())
        return lines

    def _equations(self, statements: list[Statement]) -> list[Sum]:
        """Each output's sum, without its output rule. A choice's is just its class."""
        sums: dict[int, Sum] = {}
        for statement in statements:
            while not statement.is_finished:
                token = statement.peek()
                output = _read_target(statement, self.actions, "'if', or an equation")
                if output.index in sums:
                    raise statement.error("this branch has already set that action.", token)
                sums[output.index] = self._value(statement, output)
                _goes_on(statement)
        if missing := [o.name for o in self.actions.outputs if o.index not in sums]:
            problem = f"this branch also needs an equation for {', '.join(missing)}."
            raise statements[0].error(problem, statements[0].tokens[0])
        return [sums[index] for index in range(len(sums))]

    def _value(self, statement: Statement, output: Output) -> Sum:
        if output.choices:
            return Sum(constant=_read_choice(statement, output, f"'{output.name}' called"))
        start, value = statement.peek(), self._names.sum(statement)
        if not value.weights:
            has_sum = statement.accept("from") and statement.expect("sum")
            total = read_number(statement) if has_sum else None
            self._constants.append((output.index, value, total))
            return value
        is_tanh = any(call.function == "tanh" for call in value.calls)
        if self._uses_tanh.setdefault(output.head, is_tanh) != is_tanh:
            raise statement.error("either every equation passes through tanh, or none.", start)
        return _inside_rule(value, output, statement, start) if value.calls else value

    def _settle_output_rules(self) -> None:
        """Only now can a bare number become the sum that gives it."""
        changed = {
            head: head.with_rule("tanh" if is_tanh else "clip")
            for head, is_tanh in self._uses_tanh.items()
            if is_tanh != (head.rule == "tanh")
        }
        self.actions = self.actions.with_heads([changed.get(h, h) for h in self.actions.heads])
        for index, value, total in self._constants:
            output = self.actions.outputs[index]
            # Someone who edits the value need not work out the sum.
            if total is None or not output.is_same(output.value_of(total), value.constant):
                total = output.sum_giving(value.constant)
            value.constant = total


def _unreachable_line(statement: Statement) -> InputError:
    if statement.peek().matches("elif", "else"):
        return statement.error(f"this '{statement.peek().value}' lines up with no open 'if'.")
    if statement.starts_with("signal"):
        return statement.error("declare a signal above the rules.")
    if statement.starts_with("decide"):
        return statement.error("put the rules of every head under a 'decide' line at the margin.")
    return statement.error(
        "nothing leads to this line, since the action is already decided. "
        "Check its indentation, or use elif."
    )


def _read_choice(statement: Statement, output: Output, what: str) -> int:
    """The class that comes next, by its name or else by its value."""
    token, label = statement.peek(), statement.label()
    by_name = {name: index for index, name in enumerate(output.choices)}
    by_value = {str(value): index for index, value in enumerate(output.choices.values())}
    if label in by_value and label not in by_name:
        return by_value[label]
    return look_up(label, by_name, what, statement, token)


def fallback_of(
    lines: Sequence[Statement], actions: Actions, constants: Mapping[str, float]
) -> tuple[float, ...]:
    """The row of the environment's values that these `fallback` lines give. A later one wins."""
    given: dict[int, float] = {}
    for line in lines:
        line.read_title()
        line.take()
        while True:
            is_bare = actions.size == 1 and not line.peek(1).matches("=")
            output = actions.outputs[0] if is_bare else _read_target(line, actions, "an action")
            if values := list(output.choices.values()):
                given[output.index] = values[_read_choice(line, output, "action")]
            else:
                given[output.index] = read_number(line, Scope.of_constants(constants))
            if not _goes_on(line):
                break
    if missing := [output.name for output in actions.outputs if output.index not in given]:
        raise line.error(f"the fallback also needs {', '.join(missing)}.", line.tokens[0])
    return tuple(float(given[index]) for index in range(actions.size))


def _goes_on(statement: Statement) -> bool:
    """After a comma, unless that was meant as a decimal mark. Otherwise it must end here."""
    if statement.peek(1).kind != "number" and statement.accept(","):
        return True
    statement.finish()
    return False


def _read_target(statement: Statement, actions: Actions, what: str) -> Output:
    token, output = statement.peek(), actions.outputs[0]
    if actions.size == 1 and statement.accept("return"):
        return output
    if not (actions.size == 1 and statement.accept("action")):
        name = statement.name(f"{what} such as {format_name(output.name)} = 0")
        output = look_up(name, {o.name: o for o in actions.outputs}, "action", statement, token)
    statement.expect("=")
    return output


def _inside_rule(value: Sum, output: Output, statement: Statement, start: Token) -> Sum:
    (call, *others), low, high = value.calls, output.low, output.high
    inner, *ends = call.arguments
    if call.function not in ("clip", "tanh") or others or value.terms or inner.calls:
        raise statement.error("an equation is one sum, bare or inside clip or tanh.", start)
    if output.rule == "identity":
        raise statement.error(f"{call.function} needs an action that is kept in bounds.", start)
    if output.curve and output.rule != "tanh":
        raise statement.error(f"a {output.curve.word} action takes a bare sum.", start)
    if call.function == "tanh" and not np.isfinite(output.head.bounds).all():
        raise statement.error("tanh needs every action to have finite bounds.", start)

    found = [value.constant, value.weights[call], *(end.constant for end in ends)]
    needed = [0, 1, low, high] if ends else [(high + low) / 2, (high - low) / 2]
    # So that 0.4 matches a float32 bound.
    slack = 1e-6 * max((abs(end) for end in (low, high) if math.isfinite(end)), default=0)
    if any(end.weights for end in ends) or not np.allclose(found, needed, rtol=0, atol=slack):
        first, second = (format_number(number, 7) for number in needed[-2:])
        form = f"clip(..., {first}, {second})" if ends else f"{first} + {second} * tanh(...)"
        form = form.removeprefix("0 + ")
        raise statement.error(f"{call.function} must span the action's bounds: {form}.", start)
    return inner
