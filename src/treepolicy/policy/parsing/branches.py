"""Reads if / elif / else, blocks and leaves into a syntax tree."""

from collections import deque

from treepolicy.errors import InputError
from treepolicy.language import Statement
from treepolicy.language.literals import format_name
from treepolicy.language.parser import MAX_NESTING
from treepolicy.language.tokens import look_up
from treepolicy.policy.heads import Actions, Head
from treepolicy.policy.notes import joined
from treepolicy.policy.parsing.equations import Equations, read_choice
from treepolicy.policy.parsing.names import RuleNames
from treepolicy.policy.parsing.syntax_tree import (
    Block,
    Body,
    Branches,
    Choice,
    Follow,
    Noted,
)


def sections_of(statements: deque[Statement], actions: Actions) -> list[deque[Statement]]:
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
    return [sections[head] for head in actions.heads]


class BranchParser:
    """Reads the statements of one graph."""

    def __init__(
        self,
        statements: deque[Statement],
        actions: Actions,
        names: RuleNames,
        *,
        may_list: bool,
    ) -> None:
        self._statements, self.actions, self._names = statements, actions, names
        self._equations = None if actions.can_be_masked else Equations(actions, names.sum)
        self._may_list, self.has_lists = may_list, False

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
        if self._equations:
            self.actions = self._equations.finish()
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
        return Choice(tuple(classes))

    def _branches(self, first: Statement, depth: int) -> Branches:
        statement, cases = first, []
        while statement.take().matches("if", "elif") or statement.accept("if"):
            condition = self._names.condition(statement)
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
