"""`tune`: better values for the `param` numbers of a rules file, and no other change."""

from __future__ import annotations

import codecs
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

from treepolicy.documents import validate
from treepolicy.environments.environment import EnvLike
from treepolicy.environments.loading import MAX_POLICY_BYTES, EnvOptions, load_with_task, updating
from treepolicy.environments.seeds import TEST_EPISODES, check_seed, evaluation_seeds
from treepolicy.environments.vector import VectorEnvLike, resolve_vector_env
from treepolicy.errors import InputError, PolicyError
from treepolicy.files import PathLike, read_text, write_file
from treepolicy.language import format_number
from treepolicy.language.parameters import parameters_of, with_values
from treepolicy.language.parsing import parse_rules
from treepolicy.policy import TreePolicy
from treepolicy.rollouts.constraints import Constraints
from treepolicy.rollouts.evaluation import Evaluation
from treepolicy.rollouts.evaluator import Resources
from treepolicy.rollouts.testing import evaluate_result
from treepolicy.search import JournalledEvaluator, Outcome, SimplificationSettings, simplify_policy
from treepolicy.search.journal import journal_beside
from treepolicy.search.parameters import ParameterSpace
from treepolicy.verification.proofs.proving import prove
from treepolicy.verification.requirements.options import RequirementOptions
from treepolicy.verification.requirements.reading import Requirements

DEFAULT_STEPS = 2_300_000
# As a share of each range.
_FIRST_STEP = 0.1


def tune(
    rules: PathLike,
    out: PathLike | None = None,
    *,
    requirements: PathLike | None = None,
    require: Sequence[str] = (),
    vary: Sequence[str] = (),
    no_requirements: bool = False,
    n_timesteps: int = DEFAULT_STEPS,
    test: bool = True,
    test_episodes: int = TEST_EPISODES,
    seed: int = 0,
    workers: int | None = None,
    scheduler: str | None = None,
    vector_env: VectorEnvLike | None = None,
    quiet: bool = False,
    env: EnvLike | None = None,
    **options: Unpack[EnvOptions],
) -> Tuned:
    """Search the ranges of the `param` lines for the best return that keeps the requirements.

    `out` gets the same text with other numbers, and holds the best so far at all times.
    """
    asked = {"n_timesteps": n_timesteps, "polish_only": True, "polish_step": _FIRST_STEP}
    settings, seeds = (
        validate(SimplificationSettings, asked, source="tune"),
        evaluation_seeds(test_episodes),
    )
    check_seed(seed)
    if out is not None and Path(out).suffix.lower() == ".json":
        raise InputError(f"tune writes rule text, so name a file such as tuned.txt, not {out}.")
    with updating(rules, out):
        start, task = load_with_task(rules, env, **options)
        text = _text_with_parameters(rules)
        wanted = RequirementOptions(requirements, require, vary, no_requirements).read(task, start)
    if unproved := _unproved(start, wanted):
        raise PolicyError(
            "tune changes only numbers, so the rules must keep every claim as they are written. "
            f"Mend them, or let `simplify` add guards.\n{unproved}"
        )

    def read(changed: str) -> TreePolicy | None:
        policy = parse_rules(
            changed, source=str(rules), ask_environment=lambda _: (start.schema, start.provenance)
        )
        return None if _unproved(policy, wanted) else policy

    space, encode = ParameterSpace(text, start, read), _encoder_of(Path(rules))

    def save(best: TreePolicy) -> None:
        if out is not None:
            write_file(out, encode(space.values_of(best)))

    resources = Resources(
        workers,
        scheduler,
        resolve_vector_env(vector_env, task.environment, is_varied=wanted.is_varied),
    )
    constraints = Constraints(wanted, start.schema, guarded=False)
    journal = None if out is None else journal_beside(Path(out))
    with JournalledEvaluator(task, resources, constraints, journal=journal) as evaluator:
        outcome = simplify_policy(
            start,
            evaluator,
            settings,
            seed=seed,
            on_best=save,
            only_within=space.distribution(_FIRST_STEP),
            quiet=quiet,
        )
    save(outcome.policy)
    evaluation = None
    if test and not outcome.interrupted:
        evaluation = evaluate_result(
            outcome.policy, task, wanted, seeds, scheduler=scheduler, quiet=quiet
        )
    if not outcome.interrupted:
        evaluator.delete_journal()
    values = space.values_of(outcome.policy)
    changes = {
        one.name: (one.value, values.get(one.name, one.value)) for one in parameters_of(text)
    }
    path = None if out is None else Path(out)
    return Tuned(with_values(text, values), changes, outcome, evaluation, path, bool(wanted))


def _text_with_parameters(rules: Any) -> str:
    is_text = (
        not isinstance(rules, TreePolicy)
        and Path(rules).is_file()
        and Path(rules).suffix != ".json"
    )
    text = read_text(rules, max_bytes=MAX_POLICY_BYTES) if is_text else ""
    if not is_text or not any(one.low < one.high for one in parameters_of(text, source=str(rules))):
        raise InputError(
            f"{rules} names no number to tune. In a rules file, declare each as in "
            "'param charge_to = 51 from 45 to 55', and use that name in a rule. "
            "`export -o rules.txt` writes any policy as rules, and `simplify --polish-only` tunes "
            "all of its numbers."
        )
    return text


def _unproved(policy: TreePolicy, requirements: Requirements) -> object:
    verdicts = (prove(policy, claim) for claim in requirements.claims)
    return next((one for one in verdicts if one.status not in ("proved", "vacuous")), None)


def _encoder_of(path: Path) -> Any:
    """Writes values into the file's own bytes, so that its encoding and line ends stay."""
    data = path.read_bytes()
    wide = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}.get(data[:2])
    encoding = wide or ("utf-8" if data.decode(errors="ignore").encode() == data else "cp1252")
    return lambda values: with_values(data.decode(encoding), values).encode(encoding)


@dataclass(frozen=True, repr=False)
class Tuned:
    """`parameters` holds each one's value before and after. `evaluation` is the test, if any."""

    text: str
    parameters: dict[str, tuple[float, float]]
    outcome: Outcome
    evaluation: Evaluation | None
    path: Path | None
    has_requirements: bool

    @property
    def policy(self) -> TreePolicy:
        return (self.evaluation and self.evaluation.policy) or self.outcome.policy

    @property
    def interrupted(self) -> bool:
        return self.outcome.interrupted

    def to_dict(self) -> dict[str, Any]:
        before, after = self.outcome.before, self.outcome.after
        return {
            "parameters": {
                name: {"before": old, "after": new} for name, (old, new) in self.parameters.items()
            },
            "validation_return": before and after and {"before": before.mean, "after": after.mean},
            "n_splits": self.policy.n_splits,
            "n_terms": self.policy.n_terms,
            **({"requirements_met": not self.outcome.unmet} if self.has_requirements else {}),
            **(self.evaluation.to_dict() if self.evaluation else {}),
            "interrupted": self.interrupted,
            "env_steps": self.outcome.env_steps,
            "path": self.path and str(self.path),
        }

    def __repr__(self) -> str:
        width = max(map(len, self.parameters))
        lines = [
            f"{name:{width}}  {format_number(old)} -> {format_number(new)}"
            for name, (old, new) in self.parameters.items()
        ]
        if (before := self.outcome.before) and (after := self.outcome.after):
            lines += ["", f"Validation return: {before.mean:.5g} -> {after.mean:.5g}"]
        lines += self.outcome.unmet
        if self.evaluation is not None:
            lines += ["", str(self.evaluation)]
        if self.interrupted:
            lines.append(
                "Interrupted: these are the best numbers so far, and have not been tested."
            )
        return "\n".join(lines + [f"Saved {self.path}"] * (self.path is not None))
