"""`diff`: what changed from one policy to another."""

import warnings
from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import TYPE_CHECKING, Annotated

from treepolicy.commands import options
from treepolicy.commands.options import EnvironmentOptions, EpisodeOptions, RequirementOptions
from treepolicy.commands.request import Flag, PathLike, command
from treepolicy.errors import InputError

if TYPE_CHECKING:
    from treepolicy.environments.loading import PolicyLike
    from treepolicy.environments.task import Task
    from treepolicy.policy import TreePolicy
    from treepolicy.rollouts.evaluation import Evaluation
    from treepolicy.views.diff import Diff


class DiffRequest(EpisodeOptions, EnvironmentOptions):
    """The rules that changed, where the two act differently, and what that does to the return.

    Both are checked against the file `claims`, and against the claims that either records.
    Both play in `env`, or else in the first environment that they record, if there is one, and in
    the scenarios that either records or that `vary` adds.
    """

    epilog = "Exits with 1 if a claim is lost, and with 3 if one that held can no longer be proved."

    before: Annotated["PolicyLike", Flag(options.POLICY_HELP, "A", positional=True)]
    after: Annotated["PolicyLike", Flag("the policy that A became", "B", positional=True)]
    env: options.Env = None
    _: KW_ONLY
    claims: Annotated[PathLike | None, Flag("check these on both, beside their own")] = None
    vary: Annotated[Sequence[str], Flag("further scenarios", "KEY:V,V")] = ()
    quiet: options.Quiet = False

    def run(self) -> "Diff":
        from treepolicy.controllers.resolver import by_name, kind_of, recorded_environment
        from treepolicy.environments.loading import load_task, read_policy
        from treepolicy.environments.matching import matched
        from treepolicy.environments.spaces import check_fits
        from treepolicy.policy import TreePolicy
        from treepolicy.views.diff import Diff, claim_changes

        sources, env, options = [self.before, self.after], self.env, self.env_options
        for name, source in by_name(sources).items():
            if kind_of(source) != "tree":
                raise InputError(f"'{name}' has no rules to compare. `evaluate` compares returns.")
        are_objects = all(isinstance(source, TreePolicy) for source in sources)
        first, second = ("before", "after") if are_objects else by_name(sources)
        recorded = recorded_environment(sources, env, **options)
        task = None if env is None and recorded is None else load_task(env, recorded, **options)
        old, new = (
            read_policy(source, task.environment if task else None, describe=self.describe)
            for source in sources
        )
        if task is None:
            if self.metrics or self.vary:
                flag = "--metric" if self.metrics else "--vary"
                raise InputError(f"{flag} needs episodes. Name their environment with --env.")
            check_fits(new.schema, old.schema, policy=f"'{second}'", env=f"'{first}'")
            return Diff((first, second), old, new, claim_changes(old, new, self.claims))

        old, new = matched(old, task, f"'{first}'"), matched(new, task, f"'{second}'")
        claims = claim_changes(old, new, self.claims)  # A mistake shows before any episode.
        made = [one.provenance for one in (old, new) if one.provenance.env]
        if env is None and (made[0].env, made[0].env_kwargs) != (made[-1].env, made[-1].env_kwargs):
            warnings.warn(
                "The two record different environments or arguments. "
                f"Both play in that of {first}.",
                stacklevel=2,
            )
        return Diff.of(*self._play({first: old, second: new}, task), claims)

    def _play(
        self, policies: "dict[str, TreePolicy]", task: "Task"
    ) -> "tuple[Evaluation, Evaluation]":
        """Each keeps its own claims and fallback, which decide its faulty steps."""
        from treepolicy.controllers.resolver import resolve_controller, with_masks_for
        from treepolicy.environments.seeds import evaluation_seeds
        from treepolicy.rollouts.metrics import parse_metrics
        from treepolicy.rollouts.testing import evaluate_all

        lines = (line for policy in policies.values() for line in policy.provenance.requirements)
        recorded = [line for line in lines if line.startswith(("const ", "vary "))]
        asked = RequirementOptions(require=recorded, vary=self.vary, no_requirements=True)
        varied = asked.read_requirements(task, next(iter(policies.values())))
        players = [resolve_controller(one, task, name=name) for name, one in policies.items()]
        seeds, metrics = evaluation_seeds(self.episodes, self.seed), parse_metrics(self.metrics)
        before, after = evaluate_all(
            players,
            with_masks_for(task, players),
            varied,
            seeds,
            metrics=metrics,
            trace=True,
            title="Comparing",
            quiet=self.quiet,
        )
        return before, after


diff = command(DiffRequest)
