"""`Environment`: any form of ENV, resolved to something that makes fresh copies anywhere."""

import contextlib
import copy
import dataclasses
import functools
import numbers
import os
import shlex
import uuid
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PureWindowsPath
from typing import Any

import cloudpickle
import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from treepolicy.documents import as_json
from treepolicy.environments import user_code
from treepolicy.environments.adapter import Adapter, Simulator, share_a_simulator
from treepolicy.environments.adapter import Env as Env
from treepolicy.environments.copies import FirstCopy, VectorEnv
from treepolicy.environments.description_format import Description
from treepolicy.environments.instances import Instance, instance_of, is_unchanged
from treepolicy.environments.masks import MASK_KEY, ActionMask, offers_masks
from treepolicy.environments.packages import find_spec, with_fresh_worlds
from treepolicy.environments.seeds import seeded_construction
from treepolicy.environments.simulation import Plant
from treepolicy.environments.user_code import comes_from, takes
from treepolicy.environments.wrappers import (
    FRAME_STACKS,
    MAX_FRAMES,
    FrameStack,
    Wrapper,
    layers_of,
    missing_from,
    recorded_wrappers,
    resolve_wrappers,
    with_true_rewards,
)
from treepolicy.errors import EnvError, MissingExtraError
from treepolicy.policy import Provenance
from treepolicy.privacy import is_withheld

_UNCOPYABLE = object()


@dataclass(frozen=True)
class Environment:
    """`reference` is what a policy records: an id or a file, if there is one.

    `action_mask` is None until `describe_task` has seen whether the environment offers masks.
    """

    source: EnvSpec | Callable[..., Env]
    name: str
    reference: str | None = None
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    max_episode_steps: int | None = None
    packages: tuple[str, ...] = ()
    wrappers: tuple[Wrapper, ...] = ()
    frame_stack: int | None = None
    action_mask: bool | None = None
    unstacked: tuple[str, ...] = (MASK_KEY,)  # The keys of a Dict that keep only the latest frame.
    has_chosen_wrappers: bool = False  # By the user, in place of any that a policy records.
    simulator: Simulator = field(default_factory=Simulator, compare=False, repr=False)
    # treepolicy's own wrappers, which go outermost. Each also gets this, without them.
    around: tuple[Callable[[Env, "Environment"], Env], ...] = ()

    @functools.cached_property
    def token(self) -> str:
        """Travels with it, so that a worker can tell whether it has this one open."""
        return uuid.uuid4().hex

    def with_kwargs(self, kwargs: Mapping[str, Any]) -> "Environment":
        return dataclasses.replace(self, kwargs={**self.kwargs, **kwargs})

    def make(self, render_mode: str | None = None) -> Env:
        """A fresh environment. It renders only on request: LunarLander is 5 times slower if so."""
        if self.simulator.open:
            self.allows_copies()  # Now it matters whether they must take turns.
        env = with_fresh_worlds(self._adapted(self.simulator, render_mode))
        if limit := self._outer_time_limit:
            env = gym.wrappers.TimeLimit(env, limit)
        for wrapper in self.wrappers:
            env = wrapper.around(env)
        env = with_true_rewards(env)
        if self.frame_stack:
            env = FrameStack(env, self.frame_stack, self.unstacked)
        if self.action_mask:
            env = ActionMask(env)
        for wrap in self.around:
            env = wrap(env, dataclasses.replace(self, around=()))
        return env

    def allows_copies(self) -> bool:
        """Whether several can be in an episode at once. If not, those from `make` take turns."""
        simulator, make_apart = self.simulator, lambda: self._adapted(Simulator())
        if simulator.is_single is None:
            simulator.is_single = not self.is_gymnasiums and (
                self.is_shared or share_a_simulator(make_apart, is_one_open=bool(simulator.open))
            )
        return not simulator.is_single

    @property
    def is_shared(self) -> bool:
        """Whether it is, or holds, an object of the caller's that cannot be copied."""
        if isinstance(self.source, Instance):
            return self.source.is_shared
        return any(_copied(value) is _UNCOPYABLE for value in self.kwargs.values())

    @property
    def is_gymnasiums(self) -> bool:
        """Those keep to the API and share nothing, so they are played without an adapter."""
        return str(getattr(self.source, "entry_point", "")).startswith("gymnasium.envs.")

    def is_masked(self, env: Env) -> bool:
        return offers_masks(env) if self.action_mask is None else self.action_mask

    @property
    def _outer_time_limit(self) -> int | None:
        """TimeLimit needs today's API, so it goes around the adapter where it can."""
        if getattr(self.source, "additional_wrappers", None):
            return None
        own = self.source.max_episode_steps if isinstance(self.source, EnvSpec | Plant) else None
        return self.max_episode_steps or own

    def _adapted(self, simulator: Simulator, render_mode: str | None = None) -> Env:
        build = functools.partial(self._build, render_mode)
        if self.is_gymnasiums:
            return build()
        # A copied instance may name the same connection as the original.
        closes = not (isinstance(self.source, Instance) or self.is_shared)
        return Adapter(build, simulator, closes=closes, copies_observations=bool(self.wrappers))

    def _build(self, render_mode: str | None) -> Env:
        remedy = "Check it and its arguments"
        if self.simulator.is_single:
            remedy = "It allows one open instance, so use --workers 1 and close any other"
        with user_code.failing_as(EnvError, f"Cannot make {self.name}. {remedy}"):
            try:
                env = self.construct(**({"render_mode": render_mode} if render_mode else {}))
            except gym.error.DependencyNotInstalled as error:
                if extras := [name for name in ("mujoco", "box2d") if name in str(error).lower()]:
                    raise MissingExtraError.of(extras[0], self.name) from error
                raise
            env = FirstCopy(env) if isinstance(env, gym.vector.VectorEnv) else env
        if isinstance(env, FirstCopy) and env.vector_env.num_envs > 1 and self.is_masked(env):
            raise EnvError(
                f"{self.name} has only a batched form, whose other copies would get forbidden "
                "actions. With masks, give a single form as --env, and this as --vector-env."
            )
        if not isinstance(env, gym.Env):
            raise _refusal(env, f"{self.name} gave a {type(env).__name__}, not a gymnasium.Env")
        return env

    @property
    def is_wrapped(self) -> bool:
        """Whether `make` changes what the source gives, so that its vector form would differ."""
        return bool(self.wrappers or self.frame_stack)

    def construct(self, **more: Any) -> Any:
        """What the source gives: a single environment or a vector one."""
        kwargs = {
            key: value if (twin := _copied(value)) is _UNCOPYABLE else twin
            for key, value in self.kwargs.items()
        } | more
        with seeded_construction(), warnings.catch_warnings():
            if not isinstance(self.source, EnvSpec):
                return with_true_rewards(_called(self.source, kwargs))
            # Box2D's bindings crash the interpreter if their warning is turned into an error.
            warnings.filterwarnings("ignore", "builtin type", DeprecationWarning)
            limit = -1 if self._outer_time_limit else self.max_episode_steps
            kwargs |= {"max_episode_steps": limit, "disable_env_checker": True}
            spec = copy.copy(self.source)
            spec.order_enforce &= self.is_gymnasiums  # It would pass a seed to an old `reset`.
            return with_true_rewards(gym.make(spec, **kwargs))

    def provenance(self) -> dict[str, Any]:
        """The fields of a `Provenance` that describe this environment."""
        return {
            "env": self.reference,
            "env_kwargs": as_json(self.kwargs),
            "max_episode_steps": self.max_episode_steps,
            "gym_packages": self.packages,
            "env_wrapper": tuple(wrapper.entry for wrapper in self.wrappers),
            "frame_stack": self.frame_stack,
        }

    def __getstate__(self) -> tuple[tuple[str, ...], bytes]:
        if self.is_shared:
            raise EnvError(
                f"{self.name} holds a live object that cannot be sent to another process. Pass a "
                "function that makes the environment and all it needs, or use one process."
            )
        # By value, so that a worker can make an environment defined in a notebook cell.
        return self.packages, cloudpickle.dumps(vars(self) | {"token": self.token})

    def __setstate__(self, state: tuple[tuple[str, ...], bytes]) -> None:
        user_code.import_packages(*state[0])
        vars(self).update(cloudpickle.loads(state[1]))


def _is_gymnax(given: object) -> bool:
    """Whether it is a gymnax environment, or a pair of one and its parameters."""
    return comes_from(given[0] if isinstance(given, tuple) and len(given) == 2 else given, "gymnax")


def _called(source: Callable[..., Any], kwargs: Mapping[str, Any]) -> Any:
    """What a factory gives. A gymnax environment comes as a vector environment of one copy, and
    the arguments that its factory does not take set the fields of its parameters.
    """
    if isinstance(source, type) and issubclass(source, gym.Env):
        return source(**kwargs)
    fields = {key: value for key, value in kwargs.items() if not takes(source, key)}
    made = source(**{key: value for key, value in kwargs.items() if key not in fields})
    if _is_gymnax(made):
        from treepolicy.environments.gymnax_env import GymnaxVectorEnv  # It imports JAX.

        env, params = made if isinstance(made, tuple) else (made, None)
        return GymnaxVectorEnv(env, params, fields)
    if fields:
        getattr(made, "close", lambda: None)()
        raise TypeError(f"It got an unexpected keyword argument '{next(iter(fields))}'")
    return made


def _copied(value: Any) -> Any:
    """So that an environment cannot change the next one's arguments. A socket has no copy."""
    with contextlib.suppress(Exception):
        return copy.deepcopy(value)
    return _UNCOPYABLE


def _refusal(thing: object, problem: str) -> EnvError:
    hint = "To wrap another model, such as a python-control system, see docs/environments.md."
    if hasattr(thing, "step") and hasattr(thing, "reset"):
        hint = (
            "If it is written for the old gym package, derive it from gymnasium.Env and use "
            "gymnasium.spaces: its reset() and step() can stay as they are."
        )
    return EnvError(
        f"{problem}. An ENV is a Gymnasium id, an .fmu file, a gymnasium.Env or a gymnax "
        f"environment, or a class or function that makes one, also as file.py:Name. {hint}"
    )


def time_limit(env: Env) -> int | None:
    try:
        limit: int = env.get_wrapper_attr("_max_episode_steps")
    except AttributeError:
        return None
    return limit


EnvLike = str | os.PathLike[str] | Env | VectorEnv | Callable[..., Env] | Environment


def resolve_environment(
    env: EnvLike | None,
    *,
    env_kwargs: Mapping[str, Any] | None = None,
    max_episode_steps: int | None = None,
    gym_packages: Sequence[str] = (),
    env_wrapper: Any = None,
    frame_stack: int | None = None,
    action_mask: bool | None = None,
    recorded: Provenance | None = None,
    description: Description | None = None,
) -> Environment:
    """The environment that the user named, with what a policy `recorded` as the defaults."""
    if frame_stack is not None and frame_stack not in range(1, MAX_FRAMES + 1):
        raise EnvError(f"--frame-stack must be from 1 to {MAX_FRAMES}, not {frame_stack!r}.")
    packages = (gym_packages,) if isinstance(gym_packages, str) else tuple(gym_packages)
    user_code.import_packages(*packages)
    recorded, kwargs = recorded or Provenance(), dict(env_kwargs or {})
    environment = _resolve(_recorded_id(recorded) if env is None else env, kwargs, description)
    source, limit = environment.source, max_episode_steps
    if isinstance(source, EnvSpec | Instance | Plant) or not takes(source, "max_episode_steps"):
        in_kwargs = kwargs.pop("max_episode_steps", None)  # As gym.make takes it.
        limit = in_kwargs if limit is None else limit
    if limit is not None and not (isinstance(limit, numbers.Real) and limit >= 1):
        raise EnvError(f"--max-episode-steps must be at least 1, not {limit}.")

    is_named = isinstance(env, str | os.PathLike | None)
    is_recorded = is_named and is_same_reference(environment.reference, recorded.env)
    # A policy's own limit stands as it did when the policy was made.
    is_own_limit = limit == recorded.max_episode_steps and (is_recorded or not recorded.env)
    new_limit = None if is_own_limit else limit
    if is_recorded:
        kwargs = {**_recorded_kwargs(recorded, kwargs), **kwargs}
        limit = limit or recorded.max_episode_steps
    environment = dataclasses.replace(
        environment.with_kwargs(kwargs),
        max_episode_steps=int(limit) if limit else environment.max_episode_steps,
        packages=environment.packages + packages,
        wrappers=environment.wrappers if env_wrapper is None else resolve_wrappers(env_wrapper),
        has_chosen_wrappers=environment.has_chosen_wrappers or env_wrapper is not None,
        action_mask=environment.action_mask if action_mask is None else bool(action_mask),
        unstacked=() if action_mask is False else environment.unstacked,
    )
    missing = () if environment.has_chosen_wrappers else recorded.env_wrapper
    frames = recorded.frame_stack
    if (missing or frames) and not is_recorded:
        with environment.make() as made:  # It may bring some of them with it.
            missing = tuple(missing_from(made, missing))
            frames = None if any(isinstance(e, FRAME_STACKS) for e in layers_of(made)) else frames
    frames = min(frame_stack or environment.frame_stack or frames or 1, MAX_FRAMES)
    if new_limit:
        _check_time_limit(environment, int(new_limit))
    return dataclasses.replace(
        environment,
        wrappers=environment.wrappers + recorded_wrappers(missing),
        frame_stack=int(frames) if frames > 1 else None,
    )


def _check_time_limit(environment: Environment, limit: int) -> None:
    with environment.make() as env:
        timed = (e for e in layers_of(env) if isinstance(e, gym.wrappers.TimeLimit | FirstCopy))
        shortest = min(filter(None, map(time_limit, timed)), default=limit)
    if shortest < limit:
        raise EnvError(
            f"{environment.name} ends its own episodes after {shortest} steps, and "
            "--max-episode-steps can only shorten them. Raise the limit where it is made, or for "
            f"gymnax give --env-kwargs max_steps_in_episode:{limit}"
        )


def _recorded_kwargs(recorded: Provenance, given: Mapping[str, Any]) -> Mapping[str, Any]:
    if recorded.env_kwargs is None and not given:
        raise EnvError(
            f"This policy was made on {recorded.env} with arguments that a file cannot hold. "
            "Give them again with --env-kwargs, or in Python pass the environment as env=."
        )
    kwargs = recorded.env_kwargs or {}
    if withheld := [key for key in kwargs if key not in given and is_withheld(kwargs[key])]:
        raise EnvError(
            f"This policy was made on {recorded.env} with a secret or a private path, which was "
            f"not stored. Give it again: --env-kwargs {' '.join(f'{k}:VALUE' for k in withheld)}"
        )
    return kwargs


def is_same_reference(reference: str | None, recorded: str | None) -> bool:
    """A file counts as the same wherever it is now."""
    if reference and recorded and user_code.names_code(reference):
        return PureWindowsPath(reference).name == PureWindowsPath(recorded).name  # Either slash.
    return reference is not None and reference == recorded


def _recorded_id(recorded: Provenance) -> str:
    """Code is imported only when the user names it, never because a policy file does."""
    if recorded.env is None:
        raise EnvError("This policy does not record its environment. Name it with --env.")
    if user_code.names_an_fmu(recorded.env):
        remedy = ["--env", recorded.env, "--describe", "FILE"]
    elif ":" in recorded.env or user_code.names_a_file(recorded.env):
        remedy = ["--env", recorded.env]
    elif recorded.gym_packages and recorded.env not in gym.registry:
        remedy = ["--gym-packages", *recorded.gym_packages]
    else:
        return recorded.env
    raise EnvError(
        f"This policy was made on {recorded.env}, whose code is imported only when you name it. "
        f"If you trust that code, run the command again with: {shlex.join(remedy)}"
    )


def _resolve(env: Any, kwargs: Mapping[str, Any], description: Description | None) -> Environment:
    if isinstance(env, Environment):
        return env
    if not isinstance(env, str | os.PathLike):
        return _of_object(env, kwargs)
    env = os.fspath(env)
    if user_code.names_an_fmu(env):
        plant = Plant(env, description or Description())
        return Environment(plant, plant.name, env)
    *packages, name = env.rsplit(":", 1)
    if user_code.names_a_file(env):
        found = _of_object(user_code.load_object(env), kwargs)
        return dataclasses.replace(found, name=name, reference=env)
    user_code.import_packages(*packages)
    return Environment(find_spec(name), name, name, packages=tuple(packages))


def _of_object(env: Any, kwargs: Mapping[str, Any]) -> Environment:
    if _is_gymnax(env):
        return Environment(lambda: env, type(env[0] if isinstance(env, tuple) else env).__name__)
    if isinstance(env, gym.vector.VectorEnv):
        name = getattr(env.spec, "id", type(env.unwrapped).__name__)
        return Environment(instance_of(env), name)
    if isinstance(env, gym.Env):
        return _from_instance(env)
    named = env.func if isinstance(env, functools.partial) else env
    if not (callable(env) and (hasattr(named, "__name__") or takes(env, *kwargs, alone=True))):
        # A python-control system is callable too, with a frequency.
        raise _refusal(env, f"A {type(env).__name__} is not an environment")
    return Environment(env, getattr(named, "__name__", "env").strip("<>"))


def environment_of_spec(spec: EnvSpec | None) -> Environment | None:
    """The registered environment that a live one's spec describes, unless wrappers change it."""
    if spec is None or spec.id not in gym.registry:
        return None
    registered = gym.registry[spec.id]
    added = spec.additional_wrappers[len(registered.additional_wrappers) :]
    if any(wrapper.name not in ("Monitor", "RecordEpisodeStatistics") for wrapper in added):
        return None
    kwargs = {
        key: value
        for key, value in spec.kwargs.items()
        if key != "render_mode" and repr(value) != repr(registered.kwargs.get(key))
    }
    is_usual = spec.max_episode_steps == registered.max_episode_steps
    limit = None if is_usual else spec.max_episode_steps
    return Environment(registered, spec.id, spec.id, kwargs, limit)


def _from_instance(env: Env) -> Environment:
    """What `gym.make` gave, unchanged, is known by its id."""
    instance = instance_of(env)
    by_id = environment_of_spec(env.spec)
    # Another package's simulator may not survive a second one being opened and closed.
    is_delicate = instance.is_shared or type(env.unwrapped).close is not gym.Env.close
    if by_id and (by_id.is_gymnasiums or not is_delicate):
        with contextlib.suppress(EnvError), by_id.make() as fresh:
            if time_limit(fresh) == time_limit(env) and is_unchanged(instance, fresh):
                return by_id
    return Environment(instance, env.spec.id if env.spec else type(env.unwrapped).__name__)
