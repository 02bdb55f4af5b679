"""Reads if / elif / else, blocks and leaves into a graph, with a split for each inequality."""

import graphlib
from collections import deque
from dataclasses import dataclass, field
from functools import partial

from treepolicy.errors import InputError
from treepolicy.language import Statement
from treepolicy.language.conditions import Terms, branched
from treepolicy.language.linear import Sum
from treepolicy.language.literals import format_name
from treepolicy.language.parser import MAX_NESTING
from treepolicy.language.tokens import Token, look_up
from treepolicy.phrasing import did_you_mean
from treepolicy.policy.graph import Graph, check_size, weights_of
from treepolicy.policy.heads import Actions, Head
from treepolicy.policy.leaves import ClassLeaves, Leaves, LinearLeaves
from treepolicy.policy.notes import joined
from treepolicy.policy.parsing.equations import Equations, read_choice
from treepolicy.policy.scopes import RuleNames


@dataclass(eq=False)
class _Node:
    """A split has `terms`, a `threshold` and (no, yes) `children`, and a leaf `classes` or `sums`.

    A node that `follows` a block stands for the first of that block.
    """

    note: str
    terms: Terms = ()
    threshold: float = 0.0
    children: tuple["_Node", ...] = ()
    classes: tuple[int, ...] = ()
    sums: list[Sum] = field(default_factory=list)
    follows: str | None = None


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
        self._equations = Equations(actions, names.sum) if actions.is_regression else None
        self._splits: list[_Node] = []
        self._leaves: list[_Node] = []
        self._blocks: dict[str, tuple[_Node, Token]] = {}
        # Each `follow`: the block that it stands in, if any, the one that it names, and where.
        self._follows: list[tuple[str | None, str, Token]] = []
        self._block: str | None = None
        self._root = self._read_all()
        self._check_blocks()
        if self._equations:
            self.actions = self._equations.finish()

    def graph(self, n_columns: int, *, shares_leaves: bool) -> tuple[Graph, list[str]]:
        """The graph, and the note of each of its nodes."""
        alike: dict[object, list[_Node]] = {}
        for leaf in self._leaves:
            is_shared = shares_leaves and not any(one.terms for one in leaf.sums)
            constants = (*leaf.classes, *(one.constant for one in leaf.sums))
            alike.setdefault(constants if is_shared else leaf, []).append(leaf)
        groups = [*([split] for split in self._splits), *alike.values()]
        numbers = {node: number for number, group in enumerate(groups) for node in group}

        def number_of(node: _Node) -> int:
            while node.follows is not None:
                node = self._blocks[node.follows][0]
            return numbers[node]

        check_size(len(self._splits) + sum(len(leaf.sums) for leaf in self._leaves), n_columns)
        graph = Graph(
            weights_of([split.terms for split in self._splits], n_columns),
            [split.threshold for split in self._splits],
            [list(map(number_of, split.children)) for split in self._splits],
            _as_leaves([group[0] for group in alike.values()], n_columns),
            number_of(self._root),
        )
        return graph, [joined(*(node.note for node in groups[old])) for old in graph.origins]

    def _read_all(self) -> _Node:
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
        for block, name, token in self._follows:
            if name not in self._blocks:
                problem = f"there is no block '{name}'.{did_you_mean(name, self._blocks)}"
                raise self._source.error(token.start, problem)
            order.add(block, name)
        followed = {name for _, name, _ in self._follows}
        if unused := [name for name in self._blocks if name not in followed]:
            raise error("no rule follows this block. Use it, or delete it.", unused[0])
        try:
            order.prepare()
        except graphlib.CycleError as found:
            cycle = found.args[1][::-1]
            raise error(
                f"this block leads back to itself: {' -> '.join(cycle)}.", cycle[0]
            ) from None

    def _after_colon(self, statement: Statement, depth: int, note: str = "") -> _Node:
        """The `note` of an `else` or a `block` line goes to the node that follows."""
        statement.expect(":")
        if not statement.is_finished:
            return self._body(statement, depth, note)
        if not self._statements or self._statements[0].indent <= statement.indent:
            raise statement.error("an action or an 'if' must follow, indented, on the next line.")
        return self._body(self._statements.popleft(), depth, note)

    def _body(self, statement: Statement, depth: int, note: str) -> _Node:
        """What is done in one branch, from its first statement on."""
        if depth > MAX_NESTING:
            raise statement.error(f"rules nest at most {MAX_NESTING} deep. Use elif or a block.")
        if statement.peek().matches("if"):
            if statement.position:
                raise statement.error("start this 'if' on a line of its own.")
            return self._branches(statement, depth, note)
        if statement.peek().matches("elif", "else") or statement.starts_with("signal"):
            raise _unreachable_line(statement)
        node = _Node(joined(note, statement.take_note()))
        if statement.starts_with("follow"):
            statement.take()
            if statement.peek(1).kind != "end":
                statement.accept("block")
            token, node.follows = statement.peek(), statement.label()
            self._follows.append((self._block, node.follows, token))
        elif self._equations:
            node.sums = self._equations.read_leaf(lines := self._equation_lines(statement))
            node.note = joined(node.note, *(line.take_note() for line in lines))
            self._leaves.append(node)
        else:
            node.classes = self._choice(statement)
            self._leaves.append(node)
        statement.finish()
        return node

    def _branches(self, first: Statement, depth: int, note: str) -> _Node:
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
            notes = (child.note for child in (then, node) if child.follows is not None)
            node = branched(condition, node, then, partial(self._split, joined(note, *notes)))
        return node

    def _split(self, note: str, terms: Terms, threshold: float, no: _Node, yes: _Node) -> _Node:
        self._splits.append(_Node(note, terms, threshold, (no, yes)))
        return self._splits[-1]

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
            if (index := read_choice(statement, output, "action")) in classes:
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


def _as_leaves(nodes: list[_Node], n_columns: int) -> Leaves:
    if nodes[0].classes:
        return ClassLeaves.ranked(node.classes for node in nodes)
    weights = [weights_of([one.terms for one in node.sums], n_columns) for node in nodes]
    return LinearLeaves(weights, [[one.constant for one in node.sums] for node in nodes])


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
