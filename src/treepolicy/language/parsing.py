"""Reads if / elif / else, blocks and leaves, and builds the policy that they describe."""

import dataclasses
from collections import deque
from collections.abc import Callable

from treepolicy.errors import InputError, PolicyError
from treepolicy.language.equations import Equations
from treepolicy.language.expressions import MAX_NESTING, Expressions
from treepolicy.language.header_parsing import HeaderParser
from treepolicy.language.literals import format_name
from treepolicy.language.notes import joined
from treepolicy.language.parameters import take_declarations, with_parameters
from treepolicy.language.syntax_tree import (
    Block,
    Body,
    Branches,
    Choice,
    Follow,
    Noted,
    build_graph,
)
from treepolicy.language.tokens import Source, Statement, look_up
from treepolicy.language.variables import Variable, feature_variables
from treepolicy.policy.heads import Actions, DiscreteActions, Head, MultiActions
from treepolicy.policy.provenance import Provenance
from treepolicy.policy.schema import Schema
from treepolicy.policy.tree_policy import TreePolicy


def parse_rules(
    text: str, *, source: str, ask_environment: Callable[[Provenance], tuple[Schema, Provenance]]
) -> TreePolicy:
    """`ask_environment` is called with what the header records, if it declares no features."""
    whole = Source(text, source)
    declarations, others = take_declarations(whole.statements())
    values = {
        declaration.parameter.name: declaration.parameter.value for declaration in declarations
    }
    statements, header = deque(others), HeaderParser(values)
    while statements and header.read(statements[0]):
        statements.popleft()
    if not statements:
        raise whole.error(len(whole.text.rstrip()), "there are no rules. Start with 'if'.")
    schema, provenance = header.schema(), header.provenance
    if schema is None:
        schema, provenance = ask_environment(provenance)
        schema = header.signal_lines.added_to(schema, statements)
    schema = header.with_mask(schema)
    readers = [*statements, *header.signal_lines.statements.values()]
    names = with_parameters(feature_variables(schema), declarations, readers)

    def read(own: deque[Statement], actions: Actions) -> TreePolicy:
        """The rules for the whole action, or for one head."""
        parser = _Parser(own, actions, names, may_list=actions is schema.actions)
        try:
            graph, notes = build_graph(
                *parser.read_all(), len(schema.columns), shares_leaves=header.shares_leaves
            )
        except PolicyError as error:
            raise PolicyError(f"{source}: {error}") from error
        base = schema if actions is schema.actions else schema.signals_as_inputs
        masked = schema.masked or parser.has_lists
        own_schema = dataclasses.replace(base, actions=parser.actions, masked=masked)
        return TreePolicy(graph, own_schema, provenance, notes)

    if not statements[0].starts_with("decide"):
        return read(statements, schema.actions)
    policies = list(map(read, _sections(statements, schema.actions), schema.actions.heads))
    actions = schema.actions.with_heads([policy.schema.actions.heads[0] for policy in policies])
    return TreePolicy.of_subpolicies(policies, dataclasses.replace(schema, actions=actions))


def _sections(statements: deque[Statement], actions: Actions) -> list[deque[Statement]]:
    """For each head, its `decide` line with the names read, and the lines up to the next."""
    first = statements[0]
    if not isinstance(actions, MultiActions):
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
    return [sections[head] for head in actions.heads]


class _Parser:
    """Reads the statements of one graph."""

    def __init__(
        self,
        statements: deque[Statement],
        actions: Actions,
        names: dict[str, Variable],
        *,
        may_list: bool,
    ) -> None:
        self._statements, self._actions, self._names = statements, actions, names
        self._equations = Equations(actions, names) if actions.is_regression else None
        self._may_list, self.has_lists = may_list, False

    @property
    def actions(self) -> Actions:
        return self._equations.actions if self._equations else self._actions

    def read_all(self) -> tuple[Body, dict[str, Block]]:
        main, blocks, first = None, {}, self._statements[0]
        if first.position:  # It is a `decide` line.
            main = self._noted_after_colon(self._statements.popleft(), 0)
        while self._statements:
            statement = self._statements[0]
            if statement.indent == first.indent and statement.starts_with("block"):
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
        if statement.starts_with("follow"):
            statement.take()
            if statement.peek(1).kind != "end":
                statement.accept("block")
            body: Body = Follow(statement, statement.peek(), statement.label())
        elif statement.peek().matches("elif", "else") or statement.starts_with("signal"):
            raise _unreachable_line(statement)
        elif self._equations:
            lines = self._equation_lines(statement)
            return _noted(self._equations.read_leaf(lines), *lines)
        else:
            body = _noted(self._choice(statement), statement)
        statement.finish()
        return body

    def _choice(self, statement: Statement) -> Choice:
        head, token = self._actions, statement.peek()
        assert isinstance(head, DiscreteActions)
        if statement.accept("action"):
            statement.expect("=")
        elif head.name != "action" and statement.peek(1).matches("="):
            if statement.name() != head.name:
                raise statement.error(f"these rules decide only '{head.name}'.", token)
            statement.take()
        else:
            statement.accept("return")
        classes: list[int] = []
        while not classes or (self._may_list and statement.accept(",")):
            token = statement.peek()
            if (index := Variable.of_actions(head).read_label(statement, "action")) in classes:
                raise statement.error("this action is already in the list.", token)
            classes.append(index)
        self.has_lists |= len(classes) > 1
        return Choice(tuple(classes))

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
