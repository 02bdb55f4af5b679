"""Reads requirements: claims, limits, scenarios and the fallback, from a file and single lines."""

import contextlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from treepolicy.environments.task import Task
from treepolicy.errors import InputError
from treepolicy.files import MEGABYTE, PathLike, read_text
from treepolicy.language import Scope, Source, Statement, take_constants
from treepolicy.policy import Schema, TreePolicy
from treepolicy.policy.parsing import fallback_of
from treepolicy.verification.proofs.claims import Claim, read_claim, with_claimed_signals
from treepolicy.verification.proofs.forms import constant_policy
from treepolicy.verification.proofs.proving import refuse_vacuous
from treepolicy.verification.requirements.limits import Limit, read_limit
from treepolicy.verification.requirements.scenario_env import check_scenarios
from treepolicy.verification.requirements.scenarios import (
    Factor,
    Scenario,
    pooled,
    read_variation,
    scenarios_of,
)

MAX_BYTES = MEGABYTE


@dataclass(frozen=True)
class Requirements:
    """`lines` read back to the same requirements. It is false if there are none.

    `fallback` is a row of the environment's action. A policy holds it apart from `stored_lines`,
    which also leave out secrets and absolute paths. `constants` are the lines that name a number,
    and `variations` those that make the scenarios, with numbers in place of such names.
    """

    lines: tuple[str, ...] = ()
    claims: tuple[Claim, ...] = ()
    limits: tuple[Limit, ...] = ()
    scenarios: tuple[Scenario, ...] = (Scenario(),)
    fallback: tuple[float, ...] | None = None
    stored_lines: tuple[str, ...] = field(default=(), compare=False)
    constants: tuple[str, ...] = ()
    variations: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.lines)

    @property
    def is_varied(self) -> bool:
        return any(scenario.values for scenario in self.scenarios)

    def recorded_in(self, policy: TreePolicy) -> TreePolicy:
        """The policy with these lines, the signals that the claims read, and the fallback."""
        if (schema := with_claimed_signals(policy.schema, self.claims)) is not policy.schema:
            policy = policy.with_schema(schema)
        if self.fallback not in (None, policy.fallback):
            policy = replace(policy, fallback=self.fallback)
        return policy.with_provenance(requirements=self.stored_lines)


def read_requirements(
    schema: Schema,
    *,
    requirements: PathLike | None = None,
    require: Sequence[str] = (),
    vary: Sequence[str] = (),
    recorded: Sequence[str] = (),
) -> Requirements:
    """The file `requirements`, or else a policy's `recorded` lines, and then `require` and `vary`.

    A line that is given twice counts once, and two that vary the same thing pool their values.
    """
    source = Source("\n".join(recorded), "The policy's recorded requirements")
    if requirements is not None:
        source = Source(read_text(requirements, max_bytes=MAX_BYTES), str(requirements))
    if not (statements := source.statements()) and requirements is not None:
        raise InputError(
            f"{requirements}: there is no claim or limit. Write 'when CONDITION then "
            "CONDITION', or a limit such as 'require mean return >= 100'."
        )
    for keyword, texts in (("require", require), ("vary", vary)):
        for text in [texts] if isinstance(texts, str) else texts or ():
            statements += _flag_statements(text, keyword)
    return _read(statements, schema)


def requirements_for(
    task: Task,
    policy: TreePolicy | None = None,
    *,
    requirements: PathLike | None = None,
    require: Sequence[str] = (),
    vary: Sequence[str] = (),
    no_requirements: bool = False,
) -> Requirements:
    """From a command's flags, and checked against the task."""
    recorded = () if policy is None or no_requirements else policy.provenance.requirements
    found = read_requirements(
        task.schema if policy is None else with_signals_of(task.schema, policy.schema),
        requirements=requirements,
        require=require,
        vary=vary,
        recorded=recorded,
    )
    refuse_vacuous(found.claims, policy)
    check_scenarios(task, found.scenarios, task.schema if policy is None else policy.schema)
    if found.fallback is not None:
        return found
    if policy is None and any("lost" in one.by_place("fault").values() for one in found.scenarios):
        raise InputError("A lost reading needs an action. Add a line 'fallback ACTION = VALUE'.")
    return replace(found, fallback=None if policy is None else policy.fallback)


def with_signals_of(task: Schema | None, policy: Schema) -> Schema:
    """What claims on a policy may name: also the task's signals that its rules do not read."""
    taken = {signal.name for signal in policy.signals}
    for signal in task.signals if task else ():
        if signal.name not in taken:
            with contextlib.suppress(InputError):  # The policy has other names for its features.
                policy = policy.with_signals((*policy.signals, signal))
    return policy


def _flag_statements(text: str, keyword: str) -> list[Statement]:
    """The flag's own word may be left out. `--require` takes any line."""
    with contextlib.suppress(InputError):  # A limit's key can be lexed only after its word.
        statements = Source(text, f"--{keyword}").statements()
        is_key = re.match(r"\s*\w+[^\w\s(:]\S*\s*:", text)  # As in `fallback/used:sum`.
        own = statements[0].keyword if statements and not is_key else ""
        if own and keyword in ("require", own):
            return statements
    return Source(f"{keyword} {text}", f"--{keyword}").statements()


def _read(statements: list[Statement], schema: Schema) -> Requirements:
    named = dict.fromkeys(one.as_one_line() for one in statements if one.keyword == "const")
    constants, statements = take_constants(statements)
    scope, fallback = Scope.of_constants(constants), None
    found: dict[str | Factor, Any] = {}  # A claim or a limit by its line, or a factor's values.
    for statement in statements:
        if statement.keyword in ("require", "vary"):
            statement.read_title()
            statement.take()
        if statement.keyword == "require":
            found.setdefault(statement.as_one_line(), read_limit(statement, constants))
        elif statement.keyword == "vary":
            factor, values = read_variation(statement, schema, scope)
            found[factor] = pooled(found.get(factor, ()), values)
        elif statement.keyword != "fallback":
            found.setdefault(statement.as_one_line(), read_claim(statement, schema, constants))
    if fallbacks := [statement for statement in statements if statement.keyword == "fallback"]:
        row = fallback_of(fallbacks, schema.actions, constants)
        with fallbacks[-1].locating_errors():  # A policy checks its bounds.
            fallback = replace(constant_policy(schema), fallback=row).fallback

    varied = {key: values for key, values in found.items() if isinstance(key, Factor)}
    lines, stored = [*named], [*named]
    for key, item in found.items():
        lines += key.lines(item) if isinstance(key, Factor) else [key]
        stored += key.lines(map(key.redacted, item)) if isinstance(key, Factor) else [key]
    return Requirements(
        (*lines, *(line.as_one_line() for line in fallbacks)),
        tuple(item for item in found.values() if isinstance(item, Claim)),
        tuple(item for item in found.values() if isinstance(item, Limit)),
        scenarios_of(varied),
        fallback,
        tuple(stored),
        tuple(named),
        tuple(line for factor, values in varied.items() for line in factor.lines(values)),
    )
