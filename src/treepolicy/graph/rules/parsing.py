"""Reads if / elif / else, blocks and leaves, and builds the policy that they describe."""

import dataclasses
from collections import deque
from collections.abc import Callable

from treepolicy.errors import InputError, PolicyError
from treepolicy.graph.heads import Actions, DiscreteActions
from treepolicy.graph.policy import TreePolicy
from treepolicy.graph.provenance import Provenance
from treepolicy.graph.rules.equations import Equations
from treepolicy.graph.rules.expressions import MAX_NESTING, Expressions
from treepolicy.graph.rules.header_parsing import HeaderParser
from treepolicy.graph.rules.notes import joined
from treepolicy.graph.rules.parameters import take_declarations, with_parameters
from treepolicy.graph.rules.syntax_tree import Block, Body, Branches, Follow, Noted, build_graph
from treepolicy.graph.rules.tokens import Source, Statement
from treepolicy.graph.rules.variables import Variable, as_named_in, feature_variables
from treepolicy.graph.schema import Schema


def parse_rules(
    text: str, *, source: str, ask_environment: Callable[[Provenance], tuple[Schema, Provenance]]
) -> TreePolicy:
    """`ask_environment` is called with what the header records, if it declares no features."""
    whole = Source(text, source)
    declarations, others = take_declarations(whole.statements())
    statements, header = deque(others), HeaderParser()
    while statements and header.read(statements[0]):
        statements.popleft()
    if not statements:
        raise whole.error(len(whole.text.rstrip()), "there are no rules. Start with 'if'.")
    declared = header.schema()
    schema, provenance = (
        (declared, header.provenance) if declared else ask_environment(header.provenance)
    )
    schema = declared or as_named_in(statements, schema)
    names = with_parameters(feature_variables(schema), declarations, statements)
    parser = _Parser(statements, schema, names)
    main, blocks = parser.read_all()
    try:
        graph, notes = build_graph(
            main, blocks, len(schema.columns), shares_leaves=header.shares_leaves
        )
    except PolicyError as error:
        raise PolicyError(f"{source}: {error}") from error
    return TreePolicy(graph, dataclasses.replace(schema, actions=parser.actions), provenance, notes)


class _Parser:
    def __init__(
        self, statements: deque[Statement], schema: Schema, names: dict[str, Variable]
    ) -> None:
        self._statements, self._schema = statements, schema
        self._names = names
        actions = schema.actions
        self._leaves = (
            Variable.of_actions(actions)
            if isinstance(actions, DiscreteActions)
            else Equations(actions, self._names)
        )

    @property
    def actions(self) -> Actions:
        return self._leaves.actions if isinstance(self._leaves, Equations) else self._schema.actions

    def read_all(self) -> tuple[Body, dict[str, Block]]:
        main, blocks, first = None, {}, self._statements[0]
        while self._statements:
            statement = self._statements[0]
            if statement.indent == first.indent and _starts(statement, "block"):
                self._statements.popleft().take()
                token, name = statement.peek(), statement.label()
                if name in blocks:
                    raise statement.error(f"there is already a block '{name}'.", token)
                blocks[name] = Block(self._noted_after_colon(statement, 1), statement, token)
            elif main is None and statement.indent == first.indent:
                main = self._body(self._statements.popleft(), 0)
            else:
                raise _unreachable_line(statement)
        if main is None:
            raise first.error("there are only blocks here. Add the rules.", first.tokens[0])
        return main, blocks

    def _body(self, statement: Statement, depth: int) -> Body:
        """What is done in one branch, from its first statement on."""
        if depth > MAX_NESTING:
            raise statement.error(f"rules nest at most {MAX_NESTING} deep. Use elif or a block.")
        if statement.peek().matches("if"):
            if statement.position:
                raise statement.error("start this 'if' on a line of its own.")
            return self._branches(statement, depth)
        if _starts(statement, "follow"):
            statement.take()
            if statement.peek(1).kind != "end":
                statement.accept("block")
            body: Body = Follow(statement, statement.peek(), statement.label())
        elif statement.peek().matches("elif", "else"):
            raise _unreachable_line(statement)
        elif isinstance(self._leaves, Equations):
            lines = self._equation_lines(statement)
            return _noted(self._leaves.read_leaf(lines), *lines)
        else:
            if statement.accept("action"):
                statement.expect("=")
            else:
                statement.accept("return")
            body = _noted(self._leaves.read_label(statement, "action"), statement)
        statement.finish()
        return body

    def _branches(self, first: Statement, depth: int) -> Branches:
        statement, cases = first, []
        while statement.take().matches("if", "elif") or statement.accept("if"):
            condition = Expressions(statement, self._names).condition()
            note, body = statement.take_note(), self._after_colon(statement, depth + 1)
            cases.append((condition, body, joined(note, _note_on_follow(body))))
            following = self._statements[0] if self._statements else None
            if following and following.indent > first.indent:
                raise _unreachable_line(following)
            if not (
                following
                and following.indent == first.indent
                and following.peek().matches("elif", "else")
            ):
                problem = "this 'if' needs an 'else', so that every observation has an action."
                raise first.error(problem, first.tokens[0])
            statement = self._statements.popleft()
        otherwise = self._noted_after_colon(statement, depth + 1)
        if isinstance(otherwise, Follow):
            condition, body, note = cases.pop()
            cases.append(
                (condition, body, joined(note, statement.take_note(), _note_on_follow(otherwise)))
            )
        return Branches(cases, otherwise)

    def _noted_after_colon(self, statement: Statement, depth: int) -> Body:
        """The comments of an `else` or a `block` line go to the node that follows."""
        body = self._after_colon(statement, depth)
        return body if isinstance(body, Follow) else _noted(body, statement)

    def _after_colon(self, statement: Statement, depth: int) -> Body:
        statement.expect(":")
        if not statement.is_finished:
            return self._body(statement, depth)
        if not self._statements or self._statements[0].indent <= statement.indent:
            raise statement.error("an action or an 'if' must follow, indented, on the next line.")
        return self._body(self._statements.popleft(), depth)

    def _equation_lines(self, first: Statement) -> list[Statement]:
        lines = [first]
        while not first.position and self._statements:
            following = self._statements[0]
            if following.indent != first.indent or not following.peek(1).matches("="):
                break
            lines.append(self._statements.popleft())
        return lines


def _noted(body: Body, *statements: Statement) -> Body:
    note = joined(*(statement.take_note() for statement in statements))
    return Noted(body, note) if note else body


def _note_on_follow(body: Body) -> str:
    """It goes to the rule that leads there, since other rules share the block."""
    return body.statement.take_note() if isinstance(body, Follow) else ""


def _starts(statement: Statement, word: str) -> bool:
    """Alone or before `=`, the word is the name of an action instead."""
    after = statement.peek(1)
    return statement.peek().matches(word) and after.kind != "end" and not after.matches("=")


def _unreachable_line(statement: Statement) -> InputError:
    if statement.peek().matches("elif", "else"):
        return statement.error(f"this '{statement.peek().value}' lines up with no open 'if'.")
    return statement.error(
        "nothing leads to this line, since the action is already decided. "
        "Check its indentation, or use elif."
    )
