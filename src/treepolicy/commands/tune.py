"""`tune`: better values for the `param` numbers of a rules file, and no other change."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from treepolicy.commands.options import TuneRequest
from treepolicy.commands.searching import SavedSearch, SearchResult
from treepolicy.environments.loading import load_for_task
from treepolicy.errors import InputError, PolicyError
from treepolicy.files import MEGABYTE, edited, read_text
from treepolicy.language import format_number
from treepolicy.language.parameters import parameters_of, take_constants, with_values
from treepolicy.language.tokens import Source, Statement
from treepolicy.policy import TreePolicy
from treepolicy.policy.parsing import parse_rules
from treepolicy.printing import text_table
from treepolicy.rollouts.constraints import Constraints
from treepolicy.search import ParameterSpace
from treepolicy.verification.proofs.proving import prove
from treepolicy.verification.requirements.reading import Requirements


@dataclass(frozen=True, repr=False)
class Tuned(SearchResult):
    """`parameters` holds each one's value before and after."""

    text: str
    parameters: dict[str, tuple[float, float]]
    on_bounds: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        before, after = self.outcome.before, self.outcome.after
        return {
            "parameters": {
                name: {"before": old, "after": new} for name, (old, new) in self.parameters.items()
            },
            "on_bounds": list(self.on_bounds),
            "validation_return": before and after and {"before": before.mean, "after": after.mean},
            **(self.evaluation.to_dict() if self.evaluation else {}),
            **super().to_dict(),
        }

    def __str__(self) -> str:
        bound = "on the bound of its range: a wider one may earn more"
        rows = [
            (name, " -> ".join(map(format_number, change)), bound * (name in self.on_bounds))
            for name, change in self.parameters.items()
        ]
        lines = [text_table(rows, left=range(3))]
        if (before := self.outcome.before) and (after := self.outcome.after):
            lines += ["", f"Validation return: {before.mean:.5g} -> {after.mean:.5g}"]
        lines += self._unmet()
        if self.evaluation is not None:
            lines += ["", str(self.evaluation)]
        return "\n".join([*lines, *self._ending()])


@TuneRequest.command
def tune(request: TuneRequest) -> Tuned:
    """Search the ranges of the `param` lines for the best return that keeps the requirements.

    `out` gets the same text with other numbers, and with the requirements that they were tuned
    for. It holds the best so far at all times.
    """
    path = None if request.out is None else Path(request.out)
    if path is not None and path.suffix.lower() == ".json":
        raise InputError(f"tune writes rule text, so name a file such as tuned.txt, not {path}.")
    search = SavedSearch(request, request.rules, path)
    start, task, wanted = search.start, search.task, search.requirements
    name, description = str(request.rules), request.description
    text = _text_with_parameters(search.source)
    if unproved := _unproved(start, wanted):
        raise PolicyError(
            "tune changes only numbers, so the rules must keep every claim as they are "
            f"written. Mend them, or let `simplify` add guards.\n{unproved}"
        )

    def read(changed: str) -> TreePolicy | None:
        parsed = parse_rules(
            changed, source=name, ask_environment=lambda _: (task.schema, start.provenance)
        )
        policy = load_for_task(parsed, task, describe=description)
        return None if _unproved(policy, wanted) else wanted.recorded_in(policy)

    space = ParameterSpace(text, wanted.recorded_in(start), read)
    original = Path(search.source).read_bytes()

    def tuned(text: str, best: TreePolicy) -> str:
        return _with_requirements(with_values(text, space.values_of(best)), wanted)

    def save(best: TreePolicy) -> None:
        try:
            search.write(edited(original, lambda text: tuned(text, best), source=name))
        except UnicodeEncodeError as error:
            raise InputError(
                f"The encoding of {name} cannot hold the requirements. Save it as UTF-8."
            ) from error

    # A name that both declare is refused now, or the result could not be read.
    parameters_of(tuned(text, space.start), source=f"{name}, with its requirements")
    constraints = Constraints(wanted, start.schema, guarded=False)
    outcome, test = search.run(space, constraints, save)
    best, values = outcome.policy, space.values_of(outcome.policy)
    search.finish(outcome)
    changes = {
        one.name: (one.value, values.get(one.name, one.value)) for one in parameters_of(text)
    }
    policy, on_bounds = (test and test.policy) or best, tuple(space.on_bounds(best))
    return Tuned(policy, outcome, test, path, tuned(text, best), changes, on_bounds)


def _text_with_parameters(rules: Any) -> str:
    is_text = isinstance(rules, str | Path) and Path(rules).is_file()
    is_text = is_text and Path(rules).suffix != ".json"
    text = read_text(rules, max_bytes=64 * MEGABYTE) if is_text else ""
    if not is_text or not any(one.low < one.high for one in parameters_of(text, source=str(rules))):
        raise InputError(
            f"{rules} names no number to tune. In a rules file, declare each as in "
            "'param charge_to = 51 from 45 to 55', and use that name in a rule. "
            "`export -o rules.txt` writes any policy as rules, and `simplify --polish-only` tunes "
            "all of its numbers."
        )
    return text


def _with_requirements(text: str, requirements: Requirements) -> str:
    """Those that the text states stay where they are, and the others go at its end."""
    ending = next(iter(re.findall(r"\r\n?", text)), "\n")
    rows, missing = re.findall(r"[^\r\n]*(?:\r\n?|\n)|.+", text), list(requirements.lines)
    statements = Source(text, "The rules").statements()
    replaced = _replaced(statements, Source("\n".join(missing), "The requirements").statements())
    for statement in statements:
        if statement.as_one_line() in missing:
            missing.remove(statement.as_one_line())
        elif statement in replaced:
            rows = ["" if number in statement.lines else row for number, row in enumerate(rows)]
    kept = "".join(rows)
    if not missing:
        return kept
    stored = dict(zip(requirements.lines, requirements.stored_lines, strict=False))
    return ending.join([kept.rstrip("\r\n\x1a"), "", *map(stored.get, missing, missing), ""])


def _replaced(own: list[Statement], given: list[Statement]) -> list[Statement]:
    """Its claims, limits and scenarios, and what is given anew, unless other lines read that."""
    words = {"when", "always", "require", "vary"} | {one.keyword for one in given} & {"fallback"}
    lines = [one for one in own if one.keyword in words and len(one.tokens) > 1]
    names = take_constants(given)[0]
    constants = [one for one in own if one.keyword == "const" and one.peek(1).value in names]
    read = {token.value for one in own if one not in lines + constants for token in one.tokens}
    return lines + [one for one in constants if one.peek(1).value not in read]


def _unproved(policy: TreePolicy, requirements: Requirements) -> object:
    verdicts = (prove(requirements.recorded_in(policy), claim) for claim in requirements.claims)
    return next((one for one in verdicts if not one.is_kept), None)
