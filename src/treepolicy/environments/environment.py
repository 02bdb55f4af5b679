"""`Environment`: any form of ENV, resolved to something that makes fresh copies anywhere."""

import copy
import dataclasses
import functools
import shlex
import uuid
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import cloudpickle
import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from treepolicy.documents import as_json
from treepolicy.environments import user_code
from treepolicy.environments.box2d import FreshWorld, keeps_its_world
from treepolicy.environments.copies import FirstCopy, VectorEnv
from treepolicy.environments.registry import find_spec
from treepolicy.environments.wrappers import Wrapper, as_word, recorded_wrappers, resolve_wrappers
from treepolicy.errors import EnvError, MissingExtraError
from treepolicy.graph import Provenance

Env = gym.Env[Any, Any]
MAX_FRAMES = 1_024


@dataclass(frozen=True)
class Environment:
    """`reference` is what a policy records: an id or `file.py:Name`, if there is one."""

    source: EnvSpec | Callable[..., Env] | Env | VectorEnv
    name: str
    reference: str | None = None
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    max_episode_steps: int | None = None
    packages: tuple[str, ...] = ()
    wrappers: tuple[Wrapper, ...] = ()
    frame_stack: int | None = None

    @functools.cached_property
    def token(self) -> str:
        """Travels with it, so that a worker can tell whether it has this one open."""
        return uuid.uuid4().hex

    def make(self, render_mode: str | None = None) -> Env:
        """A fresh environment. It renders only on request: LunarLander is 5 times slower if so."""
        kwargs = {"render_mode": render_mode} if render_mode else {}
        try:
            env: Env = self.construct(**kwargs)
            if isinstance(env, gym.vector.VectorEnv):
                env = FirstCopy(env)
        except Exception as error:
            if isinstance(error, gym.error.DependencyNotInstalled):
                for extra in ("mujoco", "box2d"):
                    if extra in str(error).lower():
                        raise MissingExtraError.of(extra, self.name) from error
            cause = user_code.describe_failure(error)
            raise EnvError(
                f"Cannot make {self.name}. Check it and its arguments: {cause}"
            ) from error
        if not isinstance(env, gym.Env):
            raise EnvError(f"{self.name} gave a {type(env).__name__}, not a gymnasium.Env.")
        if keeps_its_world(env):
            env = FreshWorld(env)
        if self.max_episode_steps and not isinstance(self.source, EnvSpec):
            env = gym.wrappers.TimeLimit(env, self.max_episode_steps)
        for wrapper in self.wrappers:
            env = wrapper.around(env)
        if self.frame_stack:
            env = gym.wrappers.FrameStackObservation(env, self.frame_stack, padding_type="zero")
        return env

    @property
    def is_wrapped(self) -> bool:
        """Whether `make` changes what the source gives, so that its vector form would differ."""
        return bool(self.wrappers or self.frame_stack)

    def construct(self, **more: Any) -> Any:
        """What the source gives, as it is."""
        kwargs = copy.deepcopy(dict(self.kwargs)) | more
        if isinstance(self.source, gym.Env | gym.vector.VectorEnv):
            return copy.deepcopy(self.source)
        if not isinstance(self.source, EnvSpec):
            return self.source(**kwargs)
        with warnings.catch_warnings():
            # Box2D's bindings crash the interpreter if their warning is turned into an error.
            warnings.filterwarnings("ignore", "builtin type", DeprecationWarning)
            limit = self.max_episode_steps
            return gym.make(
                self.source, max_episode_steps=limit, disable_env_checker=True, **kwargs
            )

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

    def __reduce__(self) -> tuple[Any, ...]:
        # By value, so that a worker can make an environment defined in a notebook cell.
        return _unpickle, (self.packages, cloudpickle.dumps(vars(self) | {"token": self.token}))


def time_limit(env: Env) -> int | None:
    try:
        limit: int = env.get_wrapper_attr("_max_episode_steps")
    except AttributeError:
        return None
    return limit


def _unpickle(packages: tuple[str, ...], payload: bytes) -> Environment:
    for package in packages:
        user_code.import_package(package)
    environment = object.__new__(Environment)
    vars(environment).update(cloudpickle.loads(payload))
    return environment


EnvLike = str | Env | VectorEnv | Callable[..., Env] | Environment


def resolve_environment(
    env: EnvLike | None,
    *,
    env_kwargs: Mapping[str, Any] | None = None,
    max_episode_steps: int | None = None,
    gym_packages: Sequence[str] = (),
    env_wrapper: Any = None,
    frame_stack: int | None = None,
    recorded: Provenance | None = None,
) -> Environment:
    """The environment that the user named, with what a policy `recorded` as the defaults."""
    if max_episode_steps is not None and max_episode_steps < 1:
        raise EnvError(f"--max-episode-steps must be at least 1, not {max_episode_steps}.")
    if frame_stack is not None and frame_stack not in range(1, MAX_FRAMES + 1):
        raise EnvError(f"--frame-stack must be from 1 to {MAX_FRAMES}, not {frame_stack!r}.")
    packages = (gym_packages,) if isinstance(gym_packages, str) else tuple(gym_packages)
    for package in packages:
        user_code.import_package(package)
    recorded = recorded or Provenance()
    environment = _resolve(_recorded_id(recorded) if env is None else env)
    if isinstance(environment.source, gym.Env | gym.vector.VectorEnv) and env_kwargs:
        raise EnvError("env_kwargs cannot change an instance. Pass its class or a factory.")

    kwargs, limit = environment.kwargs, environment.max_episode_steps
    wrappers, frames = environment.wrappers, environment.frame_stack
    if (env is None or isinstance(env, str)) and is_same_reference(
        environment.reference, recorded.env
    ):
        if recorded.env_kwargs is None and not env_kwargs:
            raise EnvError(
                f"This policy was made on {recorded.env} with arguments that a file cannot hold. "
                "Give them again with --env-kwargs, or in Python pass the environment as env=."
            )
        kwargs, limit = recorded.env_kwargs or {}, recorded.max_episode_steps
        frames = recorded.frame_stack and min(max(recorded.frame_stack, 1), MAX_FRAMES)
        if env_wrapper is None:
            wrappers = recorded_wrappers(recorded.env_wrapper)
    elif recorded.env_wrapper and env_wrapper is None and isinstance(env, str | type):
        warnings.warn(
            f"The policy was made with {', '.join(map(as_word, recorded.env_wrapper))}, and "
            f"{environment.name} is played without. Add --env-wrapper if it needs them.",
            stacklevel=2,
        )
    frames = frame_stack or frames
    return dataclasses.replace(
        environment,
        kwargs={**kwargs, **(env_kwargs or {})},
        max_episode_steps=max_episode_steps or limit,
        packages=environment.packages + packages,
        wrappers=wrappers if env_wrapper is None else resolve_wrappers(env_wrapper),
        frame_stack=int(frames) if frames and frames > 1 else None,
    )


def is_same_reference(reference: str | None, recorded: str | None) -> bool:
    """A file counts as the same wherever it is now."""
    if reference and recorded and user_code.names_a_file(reference):
        reference, recorded = (
            r.replace("\\", "/").rpartition("/")[2] for r in (reference, recorded)
        )
    return reference is not None and reference == recorded


def _recorded_id(recorded: Provenance) -> str:
    """Code is imported only when the user names it, never because a policy file does."""
    if recorded.env is None:
        raise EnvError("This policy does not record its environment. Name it with --env.")
    if ":" in recorded.env or user_code.names_a_file(recorded.env):
        remedy = ["--env", recorded.env]
    elif recorded.gym_packages and recorded.env not in gym.registry:
        remedy = ["--gym-packages", *recorded.gym_packages]
    else:
        return recorded.env
    raise EnvError(
        f"This policy was made on {recorded.env}, whose code is imported only when you name it. "
        f"If you trust that code, run the command again with: {shlex.join(remedy)}"
    )


def _resolve(env: EnvLike) -> Environment:
    if isinstance(env, Environment):
        return env
    if isinstance(env, str):
        if user_code.names_a_file(env):
            return Environment(user_code.load_callable(env), env.rpartition(":")[2], env)
        package, _, env_id = env.rpartition(":")
        if package:
            user_code.import_package(package)
        return Environment(
            find_spec(env_id), env_id, env_id, packages=(package,) if package else ()
        )
    if isinstance(env, gym.vector.VectorEnv):
        return _from_vector_instance(env)
    if isinstance(env, gym.Env):
        return _from_instance(env)
    if callable(env):
        named = env.func if isinstance(env, functools.partial) else env
        return Environment(env, getattr(named, "__name__", "env").strip("<>"))
    raise EnvError(
        f"A {type(env).__name__} is not an environment. Pass a Gymnasium id, 'file.py:Name', "
        "a gymnasium.Env, its class, or a function that makes one."
    )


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
    return Environment(
        registered, spec.id, spec.id, kwargs, None if is_usual else spec.max_episode_steps
    )


def _from_instance(env: Env) -> Environment:
    """What `gym.make` gave, unchanged, is known by its id. Any other instance is copied."""
    if by_id := environment_of_spec(env.spec):
        with by_id.make() as fresh:
            if _settings(fresh).items() <= _settings(env).items():
                return by_id
    return Environment(env, env.spec.id if env.spec else type(env.unwrapped).__name__)


def _from_vector_instance(env: VectorEnv) -> Environment:
    try:
        copy.deepcopy(env).close()
    except Exception as error:
        raise EnvError(
            f"This {type(env).__name__} cannot be copied. Pass a function that makes a new one, "
            f"as in tp.train(lambda: {type(env).__name__}(...))."
        ) from error
    return Environment(env, getattr(env.spec, "id", type(env.unwrapped).__name__))


def _settings(env: Env) -> dict[str, Any]:
    """Plain attributes, to notice a change such as `env.unwrapped.gravity = 5`."""
    return {
        k: v
        for k, v in vars(env.unwrapped).items()
        if isinstance(v, int | float) and not isinstance(v, bool)
    }
