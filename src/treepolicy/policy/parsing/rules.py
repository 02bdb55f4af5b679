"""Reads if / elif / else, blocks and leaves, and builds the policy that they describe."""

import dataclasses
import math
from collections import deque
from collections.abc import Callable, Mapping

import numpy as np

from treepolicy.errors import InputError, PolicyError
from treepolicy.language import Expression, Scope, Source, Statement, take_constants
from treepolicy.language.conditions import Condition
from treepolicy.language.linear import Sum, to_condition, to_sum
from treepolicy.language.literals import format_name
from treepolicy.language.parameters import Parameter, take_parameters
from treepolicy.language.parser import MAX_NESTING, read_arithmetic, read_expression
from treepolicy.language.tokens import look_up, names_in
from treepolicy.phrasing import did_you_mean
from treepolicy.policy.heads import Actions, Head
from treepolicy.policy.notes import joined
from treepolicy.policy.parsing.equations import Equations, read_choice, read_fallback
from treepolicy.policy.parsing.header import HeaderParser
from treepolicy.policy.parsing.names import rule_scope, with_signals_for
from treepolicy.policy.parsing.syntax_tree import (
    Block,
    Body,
    Branches,
    Choice,
    Follow,
    Noted,
    build_graph,
)
from treepolicy.policy.printing.header import format_signals
from treepolicy.policy.printing.source import named_rules, with_named_rules
from treepolicy.policy.provenance import Provenance
from treepolicy.policy.schema import Schema
from treepolicy.policy.signals.scope import Setting
from treepolicy.policy.tree_policy import TreePolicy

AskEnvironment = Callable[[Provenance], tuple[Schema, Provenance]]


def parse_rules(text: str, *, source: str, ask_environment: AskEnvironment) -> TreePolicy:
    """`ask_environment` is called with what the header records, if it declares no features."""
    file = _RulesFile(text, source)
    header = file.read_header(file.numbers)
    schema, provenance = header.schema(), header.provenance
    if schema is None:
        schema, provenance = ask_environment(provenance)
        schema = header.adapted(schema, [*file.rules, *file.requirements])
    schema = header.completed(schema)
    file.check_names(schema, header)
    policy = file.read_rules(_Names(schema, file.numbers), header.shares_leaves)
    if lines := file.recorded_requirements():
        provenance = dataclasses.replace(provenance, requirements=lines)
    policy = file.with_fallback(dataclasses.replace(policy, provenance=provenance))
    if not file.numbers:
        return policy
    described = [signal for signal in schema.signals if signal.name not in header.signal_statements]
    return with_named_rules(policy, "\n".join([*format_signals(described), file.own_text]))


def with_settings(policy: TreePolicy) -> tuple[TreePolicy, list[Parameter]]:
    """With each `param` as one more input, last in a flat observation and held to its range.

    What is then no longer linear, such as `gain * error`, becomes a signal.
    """
    if (
        not (text := named_rules(policy))
        or not (file := _RulesFile(text, "The rules")).declarations
    ):
        raise PolicyError(
            "Only the `param` numbers of a rules file can be settings, and these rules have none. "
            "Declare each as in 'param gain = 0.5 from 0 to 1'. `tune` keeps them, while "
            "`simplify` and `train` give rules of their own."
        )
    parameters = [declaration.parameter for declaration in file.declarations]
    settings = (Setting(p.name, low=p.low, high=p.high, clamp=(p.low, p.high)) for p in parameters)
    features = (*policy.schema.features, *settings)
    flat = dataclasses.replace(
        policy.schema, features=features, container="array", parts=(), signals=()
    )
    header = file.read_header(file.constants)
    names = _Names(flat.with_signals(header.signals(flat)), file.constants, adds_signals=True)
    rules = file.read_rules(names, header.shares_leaves)
    return dataclasses.replace(
        rules, provenance=policy.provenance, fallback=policy.fallback
    ), parameters


class _RulesFile:
    """Its statements by kind. Named numbers and requirements may stand anywhere."""

    def __init__(self, text: str, source: str) -> None:
        self._source = Source(text, source)
        self._all = self._source.statements()
        self.constants, others = take_constants(self._all)
        self.declarations, others = take_parameters(others, self.constants)
        self.numbers = self.constants | {
            d.parameter.name: d.parameter.value for d in self.declarations
        }
        self.requirements = [statement for statement in others if _is_requirement(statement)]
        self.rules = deque(statement for statement in others if not _is_requirement(statement))
        # The lines of all but the header and the requirements, while they have their comments.
        self._own_lines = {id(s): s.lines for s in self._all if self.numbers}
        for statement in self.requirements:
            self._own_lines.pop(id(statement), None)

    def read_header(self, numbers: Mapping[str, float]) -> HeaderParser:
        header = HeaderParser(numbers)
        while self.rules and header.read(self.rules[0]):
            if not (statement := self.rules.popleft()).tokens[0].matches("signal", "leaves"):
                self._own_lines.pop(id(statement), None)
        if not self.rules:
            end = len(self._source.text.rstrip())
            raise self._source.error(end, "there are no rules. Start with 'if'.")
        return header

    @property
    def own_text(self) -> str:
        lines = self._source.text.split("\n")
        kept = {number for numbers in self._own_lines.values() for number in numbers}
        paragraphs = ("\n" * (n - 1 not in kept) + lines[n].rstrip() for n in sorted(kept))
        return "\n".join(paragraphs).lstrip("\n")

    def check_names(self, schema: Schema, header: HeaderParser) -> None:
        used = names_in([*self.rules, *header.signal_statements.values()])
        taken = {name for f in schema.sources for name in (f.name, f.digit_of)}
        for statement in self._all:
            word, token = statement.tokens[0], statement.tokens[1:2]
            if not (word.matches("param", "const") and token and token[0].value in self.numbers):
                continue
            if token[0].value in taken:
                raise statement.error("a feature has this name. Choose another.", token[0])
            if word.matches("param") and token[0].value not in used:
                hint = did_you_mean(token[0].value, used - taken)
                raise statement.error(
                    f"no rule uses this param. Use it, or delete it.{hint}", token[0]
                )

    def recorded_requirements(self) -> tuple[str, ...]:
        """With the `const` lines, if they need any. The policy holds its fallback itself."""
        lines = [line.as_one_line() for line in self.requirements if line.keyword != "fallback"]
        if any(name in line for name in self.constants for line in lines):
            lines += [
                line.as_one_line()
                for line in self._all
                if line.keyword == "const" and line.tokens[1:]
            ]
        return tuple(dict.fromkeys(lines))

    def with_fallback(self, policy: TreePolicy) -> TreePolicy:
        if not (lines := [line for line in self.requirements if line.keyword == "fallback"]):
            return policy
        actions, row = policy.schema.actions, np.full(policy.schema.actions.size, math.nan)
        for line in lines:
            line.read_title()
            line.take()
            given = read_fallback(line, actions, Scope.of_constants(self.constants))
            row = np.where(np.isnan(given), row, given)
        if missing := [output.name for output in actions.outputs if math.isnan(row[output.index])]:
            raise line.error(f"the fallback also needs {', '.join(missing)}.", line.tokens[0])
        with line.locating_errors():
            return dataclasses.replace(policy, fallback=tuple(row.tolist()))

    def read_rules(self, names: "_Names", shares_leaves: bool) -> TreePolicy:
        actions = names.schema.actions
        is_separate = self.rules[0].starts_with("decide")
        sections = _sections(self.rules, actions) if is_separate else [self.rules]
        parsers = [
            _Parser(statements, own, names, may_list=not is_separate)
            for statements, own in zip(
                sections, actions.heads if is_separate else [actions], strict=True
            )
        ]
        bodies = [parser.read_all() for parser in parsers]  # These may add signals.
        schema, policies = names.schema, []
        for parser, (main, blocks) in zip(parsers, bodies, strict=True):
            try:
                graph, notes = build_graph(
                    main, blocks, len(schema.columns), shares_leaves=shares_leaves
                )
            except PolicyError as error:
                raise PolicyError(f"{self._source.name}: {error}") from error
            base = schema.signals_as_inputs if is_separate else schema
            own = dataclasses.replace(
                base, actions=parser.actions, masked=schema.masked or parser.has_lists
            )
            policies.append(TreePolicy(graph, own, notes=notes))
        if not is_separate:
            return policies[0]
        actions = actions.with_heads([policy.schema.actions.heads[0] for policy in policies])
        return TreePolicy.of_subpolicies(policies, dataclasses.replace(schema, actions=actions))


def _is_requirement(statement: Statement) -> bool:
    """Alone, such a word is the name of an action."""
    return bool(statement.keyword) and len(statement.tokens) > 1


class _Names:
    """Reads conditions and sums on a schema. With `adds_signals`, they need not be linear."""

    def __init__(
        self, schema: Schema, numbers: Mapping[str, float], *, adds_signals: bool = False
    ) -> None:
        self._numbers, self._adds_signals = numbers, adds_signals
        self._use(schema)

    def condition(self, statement: Statement) -> Condition:
        tree = self._with_signals(read_expression(statement, self._scope))
        return to_condition(tree, self._scope, statement)

    def sum(self, statement: Statement) -> Sum:
        tree = self._with_signals(read_arithmetic(statement, self._scope))
        return to_sum(tree, self._scope, statement)

    def _with_signals(self, tree: Expression) -> Expression:
        if self._adds_signals:
            self._use(with_signals_for(self.schema, _inside_tanh(tree) or [tree]))
        return tree

    def _use(self, schema: Schema) -> None:
        self.schema, self._scope = schema, rule_scope(schema)
        self._scope.add_constants(self._numbers)


def _inside_tanh(equation: Expression) -> list[Expression]:
    return [node.operands[0] for node in equation.walk() if node.op == "tanh"][:1]


def _sections(statements: deque[Statement], actions: Actions) -> list[deque[Statement]]:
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


class _Parser:
    """Reads the statements of one graph."""

    def __init__(
        self,
        statements: deque[Statement],
        actions: Actions,
        names: _Names,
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
