"""The options that several verbs take: single fields as types, and groups as base classes."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal

from treepolicy.commands.request import Flag, PathLike, Request, Several

if TYPE_CHECKING:
    from treepolicy.environments.environment import Environment, EnvLike
    from treepolicy.environments.loading import PolicyLike
    from treepolicy.environments.task import Task
    from treepolicy.environments.vector import VectorEnvLike
    from treepolicy.policy import Schema, TreePolicy
    from treepolicy.rollouts.evaluator import Resources
    from treepolicy.verification.requirements.reading import Requirements

POLICY_HELP = "policy.json, run folder, rules file or shipped agent"
PLAYER_HELP = (
    "a policy, an SB3 checkpoint or its folder, file.py:function, random or constant:ACTION"
)

Policy = Annotated["PolicyLike", Flag(POLICY_HELP, "POLICY", positional=True)]
Env = Annotated[
    "EnvLike | None",
    Flag("Gymnasium id, file.py:ClassOrFactory or plant.fmu", "ENV", "environment"),
]
Seed = Annotated[int, Flag("the same seed gives the same result", "S")]
TestEpisodes = Annotated[int, Flag("how many the test plays")]
Quiet = Annotated[bool, Flag("show no progress")]
Trust = Annotated[bool, Flag("unpickle a checkpoint if need be, which runs its code")]
Numbers = Annotated[Literal["float64", "float32"], Flag("the rules' arithmetic")]
Workers = Annotated[int | None, Flag("processes (default: every core)", minimum=1)]
Scheduler = Annotated[str | None, Flag("use this Dask cluster instead", "ADDRESS")]


class EnvironmentOptions(Request, kw_only=True, heading="environment"):
    """What goes with `env`. Each verb declares `env: Env` itself, in its own place."""

    env_kwargs: Annotated[Mapping[str, Any] | None, Flag("arguments for the environment")] = None
    max_episode_steps: Annotated[int | None, Flag("end episodes after N steps")] = None
    gym_packages: Annotated[Sequence[str], Flag("import these to register ENV", "NAME")] = ()
    env_wrapper: Annotated[
        Several, Flag("package.Name or file.py:Name, or 'NAME: {key: value}'", "NAME", nargs="*")
    ] = None
    frame_stack: Annotated[int | None, Flag("observe the last N frames")] = None
    action_mask: Annotated[
        bool | None, Flag("keep to the allowed actions (default: if ENV has action_masks())")
    ] = None
    describe: Annotated[
        PathLike | Mapping[str, Any] | None, Flag("YAML with names, units and signals")
    ] = None
    encoding: Annotated[
        str | None, Flag("of the text files named, such as cp1252 (default: UTF-8)", "NAME")
    ] = None

    @property
    def env_options(self) -> Any:
        """The `EnvOptions` that were set, as `load_task` and its kin take them."""
        values = self.values(EnvironmentOptions) | {"encoding": None}
        return {name: value for name, value in values.items() if value is not None}

    @property
    def description(self) -> dict[str, Any] | None:
        """What `describe` holds, whether it is a file or a mapping."""
        from treepolicy.documents import read_mapping

        return None if self.describe is None else read_mapping(self.describe)


def environment_flags(environment: "Environment") -> dict[str, Any]:
    """The options that make this environment again, however it was given: for `command_line`."""
    from treepolicy.environments.wrappers import as_word

    return {
        "env": environment.reference or environment,
        "env_kwargs": environment.kwargs,
        "max_episode_steps": environment.max_episode_steps,
        "gym_packages": environment.packages,
        "env_wrapper": [as_word(wrapper.entry) for wrapper in environment.wrappers],
        "frame_stack": environment.frame_stack,
    }


class RequirementOptions(Request, kw_only=True, heading="requirements"):
    """What a policy must keep to."""

    requirements: Annotated[
        PathLike | None, Flag("claims, limits and scenarios (default: the policy's)")
    ] = None
    require: Annotated[Sequence[str], Flag("further claims and limits", "TEXT")] = ()
    vary: Annotated[Sequence[str], Flag("further scenarios", "KEY:V,V")] = ()
    no_requirements: Annotated[bool, Flag("leave out those that the policy records")] = False

    def read_requirements(self, task: "Task", policy: "TreePolicy | None" = None) -> "Requirements":
        """A file replaces what the policy records, and single lines add to either."""
        from treepolicy.verification.requirements.reading import requirements_for

        return requirements_for(task, policy, **self.values(RequirementOptions))

    def requirements_on(self, policy: "TreePolicy", schema: "Schema | None") -> "Requirements":
        """The same without episodes. Claims may also name the signals of a task's `schema`."""
        from treepolicy.verification.requirements.reading import read_requirements, with_signals_of

        return read_requirements(
            with_signals_of(schema, policy.schema),
            requirements=self.requirements,
            require=self.require,
            vary=self.vary,
            recorded=() if self.no_requirements else policy.provenance.requirements,
        )


class ResourceOptions(Request, kw_only=True, heading="where episodes are played"):
    """Processes, a cluster, or the environment's vector form."""

    workers: Workers = None
    scheduler: Scheduler = None
    vector_env: Annotated[
        "VectorEnvLike | None",
        Flag("file.py:factory, envpool or off (default: ENV's vector_entry_point)", "WHICH"),
    ] = None

    def resources(self, task: "Task", requirements: "Requirements") -> "Resources":
        from treepolicy.environments.vector import resolve_vector_env
        from treepolicy.rollouts.evaluator import Resources
        from treepolicy.verification.requirements.scenarios import scenario_at

        varied = scenario_at(requirements.scenarios, 0).env_kwargs
        vector = resolve_vector_env(self.vector_env, task.environment, varied=varied)
        return Resources(self.workers, self.scheduler, vector)


class EpisodeOptions(Request, kw_only=True, heading="episodes"):
    """Which test episodes to play, and what to measure in them."""

    episodes: Annotated[int, Flag("how many")] = 100
    seed: Annotated[int, Flag("the first seed", "S")] = 50_000
    metrics: Annotated[
        Sequence[str] | str,
        Flag("a key of info, and its sum, mean, max, min or last", "KEY:HOW", name="--metric"),
    ] = ()
