"""From a whole rules file to the policy that it describes."""

import dataclasses
from collections import deque
from collections.abc import Callable, Mapping

from treepolicy.errors import PolicyError
from treepolicy.language import Source, Statement, take_constants
from treepolicy.language.parameters import Parameter, take_parameters
from treepolicy.language.tokens import names_in
from treepolicy.phrasing import did_you_mean
from treepolicy.policy.parsing.branches import BranchParser, sections_of
from treepolicy.policy.parsing.equations import fallback_of
from treepolicy.policy.parsing.header import HeaderParser
from treepolicy.policy.parsing.names import RuleNames
from treepolicy.policy.parsing.syntax_tree import (
    build_graph,
)
from treepolicy.policy.printing.header import format_signals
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
    policy = file.read_rules(RuleNames(schema, file.numbers), header.shares_leaves)
    if lines := file.recorded_requirements():
        provenance = dataclasses.replace(provenance, requirements=lines)
    policy = dataclasses.replace(policy, provenance=provenance)
    if given := [line for line in file.requirements if line.keyword == "fallback"]:
        row = fallback_of(given, policy.schema.actions, file.constants)
        with given[-1].locating_errors():
            policy = dataclasses.replace(policy, fallback=row)
    if not file.numbers:
        return policy
    described = [signal for signal in schema.signals if signal.name not in header.signal_statements]
    return policy.with_rule_text("\n".join([*format_signals(described), file.own_text]))


def with_settings(policy: TreePolicy) -> tuple[TreePolicy, list[Parameter]]:
    """With each `param` as one more input, last in a flat observation and held to its range.

    What is then no longer linear, such as `gain * error`, becomes a signal.
    """
    if not (text := policy.rule_text) or not (file := _RulesFile(text, "The rules")).declarations:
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
    names = RuleNames(flat.with_signals(header.signals(flat)), file.constants, adds_signals=True)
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

    def read_rules(self, names: RuleNames, shares_leaves: bool) -> TreePolicy:
        actions = names.schema.actions
        is_separate = self.rules[0].starts_with("decide")
        sections = sections_of(self.rules, actions) if is_separate else [self.rules]
        parsers = [
            BranchParser(statements, own, names, may_list=not is_separate)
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
