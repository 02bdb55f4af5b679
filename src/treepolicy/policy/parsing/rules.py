"""From a whole rules file to the policy that it describes."""

import dataclasses
from collections import deque
from collections.abc import Callable

from treepolicy.errors import PolicyError
from treepolicy.language import Source, Statement, take_constants
from treepolicy.language.parameters import Parameter, parameters_of, take_parameters
from treepolicy.language.tokens import names_in
from treepolicy.phrasing import did_you_mean
from treepolicy.policy.parsing.branches import BranchParser, fallback_of, sections_of
from treepolicy.policy.parsing.header import Header
from treepolicy.policy.printing.rules import format_signals
from treepolicy.policy.product import assembled
from treepolicy.policy.provenance import Provenance
from treepolicy.policy.schema import Schema
from treepolicy.policy.scopes import RuleNames
from treepolicy.policy.signals.scope import Setting
from treepolicy.policy.tree_policy import TreePolicy

AskEnvironment = Callable[[Provenance], tuple[Schema, Provenance]]


def parse_rules(text: str, *, source: str, ask_environment: AskEnvironment) -> TreePolicy:
    """`ask_environment` is called with what the header records, if it declares no features."""
    file = _RulesFile(text, source)
    header = file.header
    schema, provenance = header.schema(), header.provenance
    if schema is None:
        schema, provenance = ask_environment(provenance)
        schema = header.adapted(schema, [*file.rules, *file.requirements])
    schema = header.completed(schema)
    file.check_names(schema)
    policy = file.read_rules(RuleNames(schema, file.numbers))
    if lines := file.recorded_requirements():
        provenance = dataclasses.replace(provenance, requirements=lines)
    policy = dataclasses.replace(policy, provenance=provenance)
    if given := [line for line in file.requirements if line.keyword == "fallback"]:
        row = fallback_of(given, policy.schema.actions, file.constants)
        with given[-1].locating_errors():
            policy = dataclasses.replace(policy, fallback=row).with_claimed_signals()
    if not file.numbers:
        return policy
    described = [signal for signal in schema.signals if signal.name not in header.signal_statements]
    return policy.with_rule_text("\n".join([*format_signals(described), file.own_text]))


def with_settings(policy: TreePolicy) -> tuple[TreePolicy, list[Parameter]]:
    """With each `param` as one more input, last in a flat observation and held to its range.

    What is then no longer linear, such as `gain * error`, becomes a signal.
    """
    text = policy.rule_text or ""
    if not (parameters := parameters_of(text)):
        raise PolicyError(
            "Only the `param` numbers of a rules file can be settings, and these rules have none. "
            "Declare each as in 'param gain = 0.5 from 0 to 1'. `tune` keeps them, while "
            "`simplify` and `train` give rules of their own."
        )
    settings = (Setting(name, low=a, high=b, clamp=(a, b)) for name, _, a, b in parameters)
    features, schema = (*policy.schema.features, *settings), policy.schema
    file = _RulesFile(text, "The rules with each param as an input", params_are_inputs=True)
    signals = file.header.signals(features, schema.actions)
    flat = dataclasses.replace(
        schema, features=features, container="array", parts=(), signals=signals
    )
    rules = file.read_rules(RuleNames(flat, file.numbers))
    general = dataclasses.replace(rules, provenance=policy.provenance, fallback=policy.fallback)
    return general.with_claimed_signals(), parameters


class _RulesFile:
    """Its statements by kind. Named numbers and requirements may stand anywhere."""

    def __init__(self, text: str, source: str, *, params_are_inputs: bool = False) -> None:
        self._source = Source(text, source)
        self._all = self._source.statements()
        self.constants, others = take_constants(self._all)
        parameters, others = take_parameters(others, self.constants)
        values = {} if params_are_inputs else {one.name: one.value for one in parameters}
        self.numbers = self.constants | values
        self.requirements = list(filter(_is_requirement, others))
        self._others = [statement for statement in others if not _is_requirement(statement)]
        self.rules = deque(self._others)
        self.header = Header(self.rules, self.numbers)
        if not self.rules:
            end = len(self._source.text.rstrip())
            raise self._source.error(end, "there are no rules. Start with 'if'.")

    @property
    def own_text(self) -> str:
        """The lines of its named numbers, its signals and its rules, with their comments."""
        header = self._others[: -len(self.rules)]
        declared = (line for line in header if not line.tokens[0].matches("signal", "leaves"))
        own = set(self._all) - {*declared, *self.requirements}
        lines, kept = self._source.text.split("\n"), {n for line in own for n in line.lines}
        paragraphs = ("\n" * (n - 1 not in kept) + lines[n].rstrip() for n in sorted(kept))
        return "\n".join(paragraphs).lstrip("\n")

    def check_names(self, schema: Schema) -> None:
        used = names_in([*self.rules, *self.header.signal_statements.values()])
        taken = {name for f in schema.sources for name in (f.name, f.digit_of)}
        for line in self._all:
            word, token = line.tokens[0], line.tokens[:2][-1]
            is_number = token.is_name and token.value in self.numbers
            if not (is_number and (word.matches("param") or line.keyword == "const")):
                continue
            if token.value in taken:
                raise line.error("a feature has this name. Choose another.", token)
            if word.matches("param") and token.value not in used:
                hint = did_you_mean(token.value, used - taken)
                raise line.error(f"no rule uses this param. Use it, or delete it.{hint}", token)

    def recorded_requirements(self) -> tuple[str, ...]:
        """With the `const` lines, if they need any. The policy holds its fallback itself."""
        lines = [line for line in self.requirements if line.keyword != "fallback"]
        if any(name in line.as_one_line() for name in self.constants for line in lines):
            lines += [line for line in self._all if line.keyword == "const" and line.tokens[1:]]
        return tuple(dict.fromkeys(line.as_one_line() for line in lines))

    def read_rules(self, names: RuleNames) -> TreePolicy:
        actions, rules = names.schema.actions, deque(self.rules)
        is_separate = rules[0].starts_with("decide")
        sections = sections_of(rules, actions) if is_separate else {actions: rules}
        parsers = [
            BranchParser(lines, own, names, may_list=not is_separate)
            for own, lines in sections.items()
        ]
        schema = dataclasses.replace(
            names.schema,  # The rules may have added signals to it.
            actions=actions.with_heads([head for one in parsers for head in one.actions.heads]),
            masked=names.schema.masked or parsers[0].has_lists,
        )
        tables = [parser.table(shares_leaves=self.header.shares_leaves) for parser in parsers]
        try:
            graph, notes = assembled(tables, schema, is_separate=is_separate)
        except PolicyError as error:
            raise PolicyError(f"{self._source.name}: {error}") from error
        return TreePolicy(graph, schema, notes=notes)


def _is_requirement(statement: Statement) -> bool:
    """Alone, such a word is the name of an action."""
    return bool(statement.keyword) and len(statement.tokens) > 1
