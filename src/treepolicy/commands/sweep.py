"""`sweep`: a `train` request for each environment, policy, size, recipe value and seed."""

import itertools
import math
from collections.abc import Container, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from treepolicy.commands import options
from treepolicy.commands.options import (
    EnvironmentOptions,
    RequirementOptions,
    TrainingOptions,
    TrainRequest,
)
from treepolicy.controllers.resolver import resolve_teacher
from treepolicy.documents import read_mapping
from treepolicy.environments.loading import load_task
from treepolicy.environments.seeds import check_seed
from treepolicy.environments.wrappers import UNWRAPPED
from treepolicy.errors import InputError
from treepolicy.files import decoding, reserving
from treepolicy.learners.registry import LEARNERS
from treepolicy.training.methods import ESTIMATOR, Method
from treepolicy.training.planning import outline_of, settings_of
from treepolicy.training.recipes import recipe_keys
from treepolicy.training.sweeps.plan import Variant, plan_runs, teachers_for
from treepolicy.training.sweeps.running import run_all
from treepolicy.training.sweeps.summary import Sweep, write_report

MAX_RUNS = 100_000


class SweepRequest(options.SweepRequest):
    """With the runs that it stands for."""

    def with_file(self) -> Self:
        """What was given goes over what the file says."""
        if self.file is None:
            return self
        written = {str(key): value for key, value in read_mapping(self.file).items()}
        given = {k: v for k, v in self.values().items() if k in self.given and v is not None}
        try:
            for key in written.keys() & self.options.keys():
                written[key] = self.options[key].checked(written[key], is_data=True)
            return type(self)(**written | given)
        except InputError as error:
            raise InputError(f"{self.file}: {error}") from error

    def listed_seeds(self) -> Sequence[int]:
        seeds = (
            range(self.seeds) if isinstance(self.seeds, int | np.integer) else _listed(self.seeds)
        )
        axes = (self.env, self.policy, self.depth, self.max_splits, self.max_terms)
        lengths = [len(_listed(axis)) for axis in (*axes, *(self.grid or {}).values())]
        if not (count := len(seeds) * math.prod(lengths)):
            raise InputError("This sweep has no runs: seeds, or another of its lists, is empty.")
        if count > MAX_RUNS:
            raise InputError(f"This sweep has {count:,} runs; the limit is {MAX_RUNS:,}.")
        for seed in seeds:
            check_seed(seed)
        return list(dict.fromkeys(map(int, seeds)))

    def variants(self) -> list[Variant]:
        """Every recipe is resolved here, so that a mistake is found before the first run."""
        if self.env is None:
            raise InputError("Name the environments with --env, or in a sweep file.")
        envs = _listed(self.env)
        names = [load_task(env, **self.env_options).environment.name for env in envs]
        if len(set(names)) < len(names):
            raise InputError("Two of the sweep's environments have the same name.")
        return [
            self._variant(request, values)
            for env, teacher in zip(envs, teachers_for(names, self.teacher), strict=True)
            for request, values in self._requests(env, teacher)
        ]

    def _requests(self, env: Any, teacher: Any) -> Iterator[tuple[TrainRequest, dict[str, Any]]]:
        """With the values that set each apart from its neighbours."""
        of_the_task: dict[str, Any] = {"env": env}
        of_the_task |= self.values(EnvironmentOptions, RequirementOptions)
        shared = of_the_task | self.values(TrainingOptions)
        shared["vector_env"] = self.vector_env
        axes = {key: _listed(values) for key, values in (self.grid or {}).items()}
        for key in axes.keys() & {
            "policy",
            "seed",
            "teacher",
            "hyperparams",
            *TrainRequest.incidental,
        }:
            raise InputError(f"--grid varies recipe values, and '{key}' is an option of the sweep.")
        for key in axes.keys() & {k for k in ("env_kwargs", "require", "vary") if shared[k]}:
            raise InputError(f"--grid {key} would replace the sweep's own. Give all in the grid.")
        points = [dict(zip(axes, one, strict=True)) for one in itertools.product(*axes.values())]
        policies = _listed("dtsemnet" if self.policy is None else self.policy)
        names = [Method.of(policy, searches=True, has_teacher=False).name for policy in policies]

        def takes(name: str, takers: Container[str]) -> bool:
            """An option that suits none of the methods goes to all, which use it or refuse it."""
            return name in takers or not any(other in takers for other in names)

        for policy, name in zip(policies, names, strict=True):
            has_shape = name != "mlp" and takes(name, LEARNERS)
            shapes = self._sizes("depth", "max_splits") if has_shape else []
            limits = self._sizes("max_terms") if takes(name, set(names) - {"mlp"}) else []
            is_taught = takes(name, {*LEARNERS, ESTIMATOR})
            for shape, limit, point in itertools.product(shapes or [{}], limits or [{}], points):
                values = shape | limit | point
                own = {key: values[key] for key in values.keys() & TrainRequest.options}
                own |= {key: off for key, off in UNWRAPPED.items() if own.get(key, off) is None}
                recipe = {key: values[key] for key in values if key not in own}
                own["hyperparams"] = {**(self.hyperparams or {}), **recipe}
                own["teacher"] = teacher if is_taught else None
                yield (request := TrainRequest(policy=policy, **shared | own)), values
        if self.baseline and "mlp" not in names:
            # An MLP gets its own recipe, but the trees' budget and task, to which theirs may add.
            task = self._variant(request.replace(**of_the_task), {}).request.of_the_task
            kept = ("n_timesteps", "test_episodes", "device", "tensorboard_log", "vector_env")
            yield TrainRequest(policy="mlp", **task, **{k: shared[k] for k in kept}), {}

    def _sizes(self, *kinds: str) -> list[dict[str, Any]]:
        sizes = ({kind: size} for kind in kinds for size in _listed(getattr(self, kind)))
        return [size for size in sizes if None not in size.values()]

    def _variant(self, request: TrainRequest, values: dict[str, Any]) -> Variant:
        """Its request needs no file but the teacher's, so that any worker can run it."""
        plan = outline_of(request)
        method, environment = plan.method, plan.task.environment
        if environment.is_shared:
            raise InputError(
                f"A sweep's runs are other processes, and {environment.name} holds a live object "
                "that cannot be sent there. Pass a function that makes the environment."
            )
        resolved = EnvironmentOptions(
            describe=request.description, action_mask=request.action_mask, encoding=self.encoding
        )
        portable = request.replace(
            **resolved.values(),
            **RequirementOptions(require=plan.requirements.lines, no_requirements=True).values(),
            env=environment,
            policy=method.learner if method.estimator else method.label,
            simplify=method.searches,
            config=read_mapping(request.config),
            init=plan.init,
            workers=1,
            quiet=True,
        )
        asked = portable.replace(**options.environment_flags(environment))
        usual, own = settings_of(TrainRequest()), settings_of(asked, keep_paths=True)
        settings = {k: v for k, v in own.items() if v not in (usual[k], [], {})}
        if plan.init is not None:
            settings["init"] = plan.init.rules_hash
        recipe = recipe_keys(plan.recipe, method)
        return Variant(portable, plan.task, method, values, settings, recipe, bool(self.grid))


@SweepRequest.command
def sweep(request: SweepRequest) -> Sweep:
    """Train every combination, and write the report. A rerun skips the finished runs.

    `env`, `policy`, `depth`, `max_splits` and `max_terms` take one value or a list; `seeds` a count
    or a list; `grid` a list for each recipe key. `teacher` is one path, an RL Zoo folder, or a path
    for each environment, in order or by name. The other keywords are those of `train`. All of them
    may stand in a YAML `file` instead.
    """
    whole = request.with_file()
    path = Path(whole.out or Path("sweeps", Path(whole.file or "sweep").stem))
    with decoding(whole.encoding):
        seeds, variants = whole.listed_seeds(), whole.variants()
        for one in {one.env: one for one in variants if one.method.has_teacher}.values():
            resolve_teacher(one.request.teacher, one.task, trust=whole.trust)
    with reserving(path / "runs.csv"):
        jobs = plan_runs(variants, seeds, path)
        runs = run_all(jobs, path, whole.workers, whole.scheduler, quiet=whole.quiet)
        return write_report(path, [job.variant for job in jobs], runs)


def _listed(value: Any) -> list[Any]:
    value = value.tolist() if isinstance(value, np.ndarray) else value
    return list(value) if isinstance(value, list | tuple | range) else [value]
