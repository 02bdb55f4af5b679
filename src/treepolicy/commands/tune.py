"""`tune`: better values for the `param` numbers of a rules file, and no other change."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from treepolicy.commands.request import Flag, PathLike, command
from treepolicy.commands.simplify import SearchOptions
from treepolicy.errors import InputError, PolicyError
from treepolicy.files import MEGABYTE, edited, locked, read_text

if TYPE_CHECKING:
    from treepolicy.commands.search_results import Tuned
    from treepolicy.policy import TreePolicy
    from treepolicy.verification.requirements.reading import Requirements


class TuneRequest(SearchOptions):
    """Search the ranges of the `param` lines for the best return that keeps the requirements.

    `out` gets the same text with other numbers, and with the requirements that they were tuned
    for. It holds the best so far at all times.
    """

    epilog = "Exits with 1 if a requirement is not met."

    rules: Annotated[
        PathLike, Flag("a rules file with 'param NAME = 5 from 1 to 9'", "RULES", positional=True)
    ]
    out: Annotated[PathLike | None, Flag("the text to write", required=True)] = None

    def run(self) -> "Tuned":
        path = None if self.out is None else Path(self.out)
        if path is not None and path.suffix.lower() == ".json":
            raise InputError(
                f"tune writes rule text, so name a file such as tuned.txt, not {path}."
            )
        with locked(path):
            return self._tune(path)

    def _tune(self, path: Path | None) -> "Tuned":
        from treepolicy.commands.search_results import Tuned
        from treepolicy.environments.loading import load_for_task, load_with_task, updating
        from treepolicy.language.parameters import parameters_of, with_values
        from treepolicy.policy.parsing import parse_rules
        from treepolicy.rollouts.constraints import Constraints
        from treepolicy.search import ParameterSpace
        from treepolicy.training.search_output import SearchOutput

        name, output = str(self.rules), SearchOutput(path, self.rules)
        with updating(self.rules, path):
            start, task = load_with_task(output.source, self.env, **self.env_options)
            text = _text_with_parameters(output.source)
            wanted = self.read_requirements(task, start)
            description = self.description
        if unproved := _unproved(start, wanted):
            raise PolicyError(
                "tune changes only numbers, so the rules must keep every claim as they are "
                f"written. Mend them, or let `simplify` add guards.\n{unproved}"
            )

        def read(changed: str) -> "TreePolicy | None":
            parsed = parse_rules(
                changed, source=name, ask_environment=lambda _: (task.schema, start.provenance)
            )
            policy = load_for_task(parsed, task, describe=description)
            return None if _unproved(policy, wanted) else wanted.recorded_in(policy)

        space = ParameterSpace(text, wanted.recorded_in(start), read)
        original = Path(output.source).read_bytes()

        def tuned(text: str, best: "TreePolicy") -> str:
            return _with_requirements(with_values(text, space.values_of(best)), wanted.lines)

        def save(best: "TreePolicy") -> None:
            try:
                output.write(edited(original, lambda text: tuned(text, best), source=name))
            except UnicodeEncodeError as error:
                raise InputError(
                    f"The encoding of {name} cannot hold the requirements. Save it as UTF-8."
                ) from error

        constraints = Constraints(wanted, start.schema, guarded=False)
        outcome, evaluation = self.search(space, task, constraints, output, save, polish_only=True)
        best, values = outcome.policy, space.values_of(outcome.policy)
        if not outcome.interrupted:
            output.finish()
        return Tuned(
            (evaluation and evaluation.policy) or best,
            outcome,
            evaluation,
            path,
            text=tuned(text, best),
            parameters={
                one.name: (one.value, values.get(one.name, one.value))
                for one in parameters_of(text)
            },
            on_bounds=tuple(space.on_bounds(best)),
        )


tune = command(TuneRequest)


def _text_with_parameters(rules: Any) -> str:
    from treepolicy.language.parameters import parameters_of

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


def _with_requirements(text: str, lines: Sequence[str]) -> str:
    """Those that the text states stay where they are, and the others go at its end."""
    from treepolicy.language.tokens import Source

    ending = next(iter(re.findall(r"\r\n?", text)), "\n")
    rows, missing = re.findall(r"[^\r\n]*(?:\r\n?|\n)|.+", text), list(lines)
    for statement in Source(text, "The rules").statements():
        is_required = statement.keyword in ("when", "always", "require", "vary")
        if statement.as_one_line() in missing:
            missing.remove(statement.as_one_line())
        elif is_required and len(statement.tokens) > 1:  # Replaced, or left out on request.
            rows = ["" if number in statement.lines else row for number, row in enumerate(rows)]
    kept = "".join(rows)
    if not missing:
        return kept
    return ending.join([kept.rstrip("\r\n\x1a"), "", *missing, ""])


def _unproved(policy: "TreePolicy", requirements: "Requirements") -> object:
    from treepolicy.verification.proofs.proving import prove

    verdicts = (prove(policy, claim) for claim in requirements.claims)
    return next((one for one in verdicts if not one.is_kept), None)
