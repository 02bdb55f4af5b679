"""What each verb takes. Shared fields are types, and shared groups are base classes.

`--help` imports this module, so it imports nothing slow at its top.
"""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Literal

from treepolicy.commands.request import (
    Flag,
    Request,
    Several,
    file_or_mapping,
    one_or_several,
    parse_pairs,
)
from treepolicy.files import PathLike

if TYPE_CHECKING:
    import pandas as pd

    from treepolicy.controllers.resolver import ControllerLike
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
Sizes = Sequence[int] | int | None
Columns = Sequence[str] | str
Entries = Sequence["ControllerLike"] | Mapping[str, "ControllerLike"]
Precision = Literal["float64", "float32"] | None

_ENDINGS = "ends in .dot .svg .png .pdf .tex .txt .json .py .c .st or .onnx"
_ONE, _WHOLE = "one observation", "the whole policy"
_table = partial(Flag, metavar="COL", heading="table")
_learning = partial(Flag, heading="learning")
_picture = partial(Flag, heading="pictures")
_program = partial(Flag, heading="programs")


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
        PathLike | Mapping[str, Any] | None,
        Flag("YAML with names, units and signals", read=file_or_mapping),
    ] = None
    encoding: Annotated[
        str | None, Flag("of the text files named, such as cp1252 (default: UTF-8)", "NAME")
    ] = None

    @property
    def env_options(self) -> Any:
        """Those that were set, as `load_task` and its kin take them."""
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
        "env_wrapper": [as_word(wrapper.entry) for wrapper in environment.wrappers] or None,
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


class TrainingOptions(Request, kw_only=True, heading="learning"):
    """What `train` takes and `sweep` passes on to every run."""

    out_is_a_file = False

    algo: Annotated[str | type | None, Flag("ppo, a2c, dqn, sac, topk-sac, td3 or ddpg")] = None
    n_timesteps: Annotated[int | None, Flag("environment steps")] = None
    config: Annotated[
        PathLike | Mapping[str, Any] | None, Flag("a recipe over the packaged one")
    ] = None
    hyperparams: Annotated[Mapping[str, Any] | None, Flag("recipe values to lay over that")] = None
    trust: Trust = False
    init: Annotated["PolicyLike | None", Flag("go on learning from this", "POLICY")] = None
    keep_terms: Annotated[bool, Flag("with --init, add no term")] = False
    simplify: Annotated[bool, Flag("keep the policy as it was learned")] = True
    find_signals: Annotated[
        bool | None, Flag("let the search add signals of its own (default: for auto and grow)")
    ] = None
    test_episodes: TestEpisodes = 100
    device: Annotated[str, Flag("for torch; a CPU is the fastest for trees")] = "cpu"
    tensorboard_log: Annotated[PathLike | None, Flag("write TensorBoard logs here", "DIR")] = None
    callback: Any = None


class TrainRequest(TrainingOptions, RequirementOptions, ResourceOptions, EnvironmentOptions):
    epilog = "Exits with 1 if a goal or a requirement is not met, and with 3 if one is undecided."
    # These say how a run is made and watched, and not what it learns. The first are stored with it.
    remembered = ("device", "tensorboard_log")
    unrecorded = (*remembered, "out", "resume", "workers", "scheduler", "quiet", "callback")
    incidental = (*unrecorded, "trust", "encoding")
    # The options that set a key of the recipe, with that key.
    recipe_keys = {name: name for name in ("depth", "max_splits", "algo", "n_timesteps")} | {
        name: f"simplification.{name}" for name in ("max_terms", "find_signals")
    }

    env: Env = None
    policy: Annotated[Any, Flag("auto, grow, dtsemnet, em, tnt, viper or mlp")] = "auto"
    _: KW_ONLY
    seed: Seed = 0
    depth: Annotated[int | None, Flag("size of the tree, by depth", "D")] = None
    max_splits: Annotated[int | None, Flag("size of the tree, by splits", "K")] = None
    max_terms: Annotated[int | None, Flag("the best policy with at most N terms")] = None
    teacher: Annotated[
        Any, Flag("distil this: an SB3 checkpoint, file.py:name, model.onnx or a policy", "PATH")
    ] = None
    out: Annotated[PathLike | None, Flag("the run folder (default: in runs/)", "DIR")] = None
    resume: Annotated[PathLike | None, Flag("continue an interrupted run", "DIR")] = None
    quiet: Quiet = False

    @property
    def overrides(self) -> dict[str, Any]:
        """The recipe's keys that these options set."""
        keys = {key: getattr(self, name) for name, key in self.recipe_keys.items()}
        keys["simplification.polish_only"] = self.keep_terms or None
        given = {key: value for key, value in keys.items() if value is not None}
        return {**(self.hyperparams or {}), **given}

    @property
    def of_the_task(self) -> dict[str, Any]:
        """The options that a run's provenance holds as they were resolved."""
        return {"env": self.env, **self.values(EnvironmentOptions, RequirementOptions)}

    def command_in(self, environment: "Environment", **instead: Any) -> str:
        """As a run records it, with the environment as it was resolved."""
        return self.command_line(**environment_flags(environment) | instead)


class SweepRequest(TrainingOptions, RequirementOptions, ResourceOptions, EnvironmentOptions):
    epilog = "Exits with 1 if a run fails, or misses a goal or a requirement."

    env: Annotated[Several, Flag("Gymnasium ids or file.py:Name", "ENV", "environment")] = None
    policy: Annotated[
        Several, Flag("dtsemnet (default), auto, grow, em, tnt, viper, viper+search or mlp")
    ] = None
    _: KW_ONLY
    file: Annotated[
        PathLike | None, Flag("YAML with any of these settings", "FILE", positional=True, nargs="?")
    ] = None
    depth: Annotated[Sizes, Flag("sizes, by depth", "D")] = None
    max_splits: Annotated[Sizes, Flag("sizes, by splits", "K")] = None
    max_terms: Annotated[Sizes, Flag("sizes, by the terms that the search may keep")] = None
    seeds: Annotated[
        Sequence[int] | int, Flag("how many, or the seeds themselves", "N", read=one_or_several)
    ] = 3
    grid: Annotated[
        Mapping[str, Any] | None,
        Flag("recipe values to rank", "KEY:A,B", read=partial(parse_pairs, as_lists=True)),
    ] = None
    baseline: Annotated[bool, Flag("add an MLP")] = False
    teacher: Annotated[
        Sequence[PathLike] | PathLike | Mapping[str, PathLike] | None,
        Flag("one for all, an RL Zoo folder, or one for each environment", "PATH"),
    ] = None
    out: Annotated[PathLike | None, Flag("the sweep's folder (default: in sweeps/)", "DIR")] = None
    quiet: Quiet = False


class SearchOptions(
    RequirementOptions, ResourceOptions, EnvironmentOptions, kw_only=True, heading="effort"
):
    """What `simplify` and `tune` share."""

    n_timesteps: Annotated[int | None, Flag("the step budget (default: by the task)")] = None
    seed: Seed = 0
    test: Annotated[bool, Flag("leave the test episodes for a final choice")] = True
    test_episodes: TestEpisodes = 100
    quiet: Quiet = False
    callback: Any = None
    env: Env = None


class Goals(Request, kw_only=True, heading="goals"):
    """Each is the setting of the search with the same name."""

    tolerance: Annotated[
        float | None,
        Flag("to give up, of the lead over the best constant (default: 0.01)", "SHARE"),
    ] = None
    min_return: Annotated[float | None, Flag("or reach or keep this validation return", "R")] = None
    max_terms: Annotated[int | None, Flag("the best policy within N terms")] = None
    max_splits: Annotated[int | None, Flag("at most K splits, whatever that costs", "K")] = None
    max_terms_per_split: Annotated[int | None, Flag("at most T terms in each split", "T")] = None
    find_signals: Annotated[bool | None, Flag("add signals of its own (default: no)")] = None
    polish_only: Annotated[bool, Flag("tune the numbers and keep the structure")] = False
    polish_step: Annotated[
        float | None, Flag("the tuner's first step, such as 0.1 (default: found by trial)", "SIZE")
    ] = None
    frontier: Annotated[bool, Flag("also save and plot the best policy at each size")] = False


class SimplifyRequest(Goals, SearchOptions):
    epilog = "Exits with 1 if a goal or a requirement is not met."

    policy: Policy
    out: Annotated[PathLike | None, Flag("the .json to write", required=True)] = None


class TuneRequest(SearchOptions):
    epilog = "Exits with 1 if a requirement is not met."

    rules: Annotated[
        PathLike, Flag("a rules file with 'param NAME = 5 from 1 to 9'", "RULES", positional=True)
    ]
    out: Annotated[PathLike | None, Flag("the text to write", required=True)] = None


class FitRequest(EnvironmentOptions):
    data: Annotated[
        "PathLike | pd.DataFrame",
        Flag("a CSV, Parquet, .xlsx or .npz file, or a Minari dataset", "DATA", positional=True),
    ]
    target: Annotated[Columns, _table("the decision; one for each actuator", required=True)]
    policy: Annotated[str, _learning("em, tnt or dtsemnet")] = "em"
    out: Annotated[PathLike | None, Flag("the .json to write")] = None
    _: KW_ONLY
    depth: Annotated[int | None, _learning("size of the tree", "D", minimum=0)] = None
    max_splits: Annotated[int | None, _learning("or by its splits", "K", minimum=0)] = None
    hyperparams: Annotated[Mapping[str, Any] | None, _learning("the learner's settings")] = None
    features: Annotated[Columns, _table("what rules may read (default: all the others)")] = ()
    ignore: Annotated[Columns, _table("columns to leave out")] = ()
    group: Annotated[str | None, _table("the episode (default: found by its name)")] = None
    target_kind: Annotated[
        Literal["classes", "numbers"] | None, Flag("(default: by its cells)", heading="table")
    ] = None
    decimal: Annotated[
        Literal[".", ","] | None, Flag(". or , (default: by the numbers)", "MARK", "table")
    ] = None
    categorical: Annotated[Columns, _table("read these as categories, like those of text")] = ()
    encoding: Annotated[str | None, Flag("of a CSV file, such as cp1251", "NAME", "table")] = None
    holdout: Annotated[float, _learning("kept for scoring", "SHARE", minimum=0)] = 0.25
    seed: Seed = 0
    env: Env = None


class EvaluateRequest(EpisodeOptions, RequirementOptions, EnvironmentOptions):
    epilog = (
        "Exits with 1 if the first policy breaks a requirement, and with 3 if one is undecided."
    )

    policy: Annotated[
        "ControllerLike | Entries",
        Flag(PLAYER_HELP, "POLICY", positional=True, nargs="+", read=one_or_several),
    ]
    env: Env = None
    _: KW_ONLY
    numbers: Numbers = "float64"
    trace: bool = False
    trust: Trust = False
    out: Annotated[PathLike | None, Flag("save the policy with this result")] = None
    plot: Annotated[PathLike | None, Flag("draw the episodes, as .png or .pdf")] = None
    workers: Annotated[int | None, Flag("processes", minimum=1)] = 1
    scheduler: Scheduler = None
    quiet: Quiet = False


class StressRequest(RequirementOptions, EnvironmentOptions):
    epilog = "Exits with 1 if a requirement is broken, and with 3 if one is undecided."

    policy: Annotated["ControllerLike", Flag(PLAYER_HELP, "POLICY", positional=True)]
    env: Env = None
    _: KW_ONLY
    n_timesteps: Annotated[
        int | None, Flag("steps to play (default: 300,000, or 3,000 episodes)", "STEPS", minimum=1)
    ] = None
    seed: Seed = 0
    trust: Trust = False
    workers: Workers = None
    scheduler: Scheduler = None
    quiet: Quiet = False


class ReplayRequest(RequirementOptions, EnvironmentOptions):
    policy: Policy
    out: Annotated[PathLike | None, Flag("the .html, .gif or .mp4 to write", required=True)] = None
    env: Env = None
    _: KW_ONLY
    seed: Annotated[int, Flag("the episode's seed", "S")] = 50_000
    vary: Annotated[Sequence[str], Flag("the episode's scenario", "KEY:V")] = ()
    worst: Annotated[bool, Flag("show the episode with the lowest return instead")] = False
    episodes: Annotated[int, Flag("how many --worst chooses from, starting at --seed")] = 100
    render: Annotated[bool, Flag("plot the features in place of the picture")] = True
    quiet: Quiet = False


class ReportRequest(RequirementOptions, EpisodeOptions, EnvironmentOptions):
    epilog = "Exits with 1 if the requirements are not met, and with 3 if that is undecided."

    policy: Policy
    out: Annotated[PathLike | None, Flag("the page to write", "FILE.html", required=True)] = None
    env: Env = None
    _: KW_ONLY
    baselines: Annotated[Several, Flag(f"beside {PLAYER_HELP}", "POLICY", name="--baseline")] = ()
    claims: Annotated[PathLike | None, Flag("check these claims, as `check` does")] = None
    include: Annotated[
        Sequence[PathLike] | PathLike, Flag("also hold these files or folders", "PATH")
    ] = ()
    stress_steps: Annotated[
        int | None, Flag("the budget of `stress` under requirements; 0 leaves it out", minimum=0)
    ] = None
    trust: Trust = False
    quiet: Quiet = False


class DiffRequest(EpisodeOptions, EnvironmentOptions):
    epilog = "Exits with 1 if a claim is lost, and with 3 if one that held can no longer be proved."

    before: Annotated["PolicyLike", Flag(POLICY_HELP, "A", positional=True)]
    after: Annotated["PolicyLike", Flag("the policy that A became", "B", positional=True)]
    env: Env = None
    _: KW_ONLY
    claims: Annotated[PathLike | None, Flag("check these on both, beside their own")] = None
    vary: Annotated[Sequence[str], Flag("further scenarios", "KEY:V,V")] = ()
    quiet: Quiet = False


class LoadRequest(EnvironmentOptions):
    policy: Policy
    env: Env = None


class FromRulesRequest(EnvironmentOptions):
    text: str
    env: Env = None


class ShowRequest(EnvironmentOptions):
    policy: Policy
    _: KW_ONLY
    env: Env = None


class ExplainRequest(EnvironmentOptions):
    policy: Policy
    obs: Annotated[
        Several, Flag("its numbers in order, or name=value for each feature or signal", "X", _ONE)
    ] = None
    _: KW_ONLY
    past: Annotated[
        Several, Flag("an earlier one; repeat it from the first step", "X", _ONE, action="append")
    ] = ()
    mask: Annotated[Several, Flag("the allowed actions, or 0 or 1 for each", "ACTION", _ONE)] = None
    episodes: Annotated[int, Flag("how many each part plays", "N", _WHOLE)] = 30
    seed: Annotated[int, Flag("the first seed", "S", _WHOLE)] = 50_000
    workers: Workers = None
    scheduler: Scheduler = None
    quiet: Quiet = False
    env: Env = None


class CheckRequest(RequirementOptions, EnvironmentOptions):
    epilog = (
        "Exits with 1 on a counterexample, with 2 if a claim's condition can never hold, and with "
        "3 if a claim is undecided."
    )

    policy: Policy
    _: KW_ONLY
    when: Annotated[str | None, Flag('such as "pole_angle > 0.1"', "CONDITION")] = None
    then: Annotated[str | None, Flag('such as "action == push_right"', "CONDITION")] = None
    claims: Annotated[PathLike | None, Flag("a 'when ... then ...' on each line")] = None
    budget: Annotated[int, Flag("most linear programs for a claim", minimum=1)] = 10_000
    numbers: Numbers = "float64"
    env: Env = None


class ExportRequest(RequirementOptions, EnvironmentOptions):
    policy: Annotated[Any, Flag(POLICY_HELP, "POLICY", positional=True)]
    out: Annotated[PathLike, Flag(_ENDINGS, "FILE", required=True)]
    format: Annotated[str | None, Flag("use this format, whatever the extension", "F")] = None
    _: KW_ONLY
    digits: Annotated[int | None, _picture("significant digits (default: 4)", "N")] = None
    max_splits: Annotated[int | None, _picture("cut after K (default: what fits)", "K")] = None
    caption: Annotated[bool, _picture("leave out what stands under the picture")] = True
    left_to_right: Annotated[bool, _picture("lay the graph out from left to right")] = False
    self_test: Annotated[bool | Any, _program("include cases to run on the target")] = False
    numbers: Annotated[
        Precision, _program("the arithmetic (default: float64; in .st the environment's)")
    ] = None
    fallback: Annotated[
        Any, Flag("while an input is faulty (default: the policy's)", "ACTION", "requirements")
    ] = None
    settings: Annotated[bool, _program("make each param an input, held to its range")] = False
    manual: Annotated[bool, _program("add the inputs manual and manual_action")] = False
    prefix: Annotated[str | None, _program("of the C names, or the block's name", "NAME")] = None
    input_type: Annotated[Precision, _program("of the ONNX model (default: the environment's)")] = (
        None
    )
    env: Env = None
