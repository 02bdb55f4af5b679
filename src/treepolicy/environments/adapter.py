"""`Adapter`: anybody's environment, made to keep to Gymnasium's API and to take turns."""

import copy
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from treepolicy.environments.masks import mask_method
from treepolicy.environments.seeds import derived_seeds, own_generators, seed_generators
from treepolicy.environments.user_code import takes
from treepolicy.errors import InputError

Env = gym.Env[Any, Any]
Transition = tuple[Any, Any, bool, bool, dict[str, Any]]

_NUMBERS = frozenset({float, int, np.float64, np.float32, np.int64})
_FLAGS = frozenset({bool, np.bool_})
_TRIAL_STEPS = 4


class Simulator:
    """What the environments from one source share. If it `is_single`, only one is open at a time.

    That is None until it matters, since finding out takes steps.
    """

    def __init__(self, is_single: bool | None = None) -> None:
        self.is_single = is_single
        self.open: weakref.WeakSet[Adapter] = weakref.WeakSet()

    def __reduce__(self) -> tuple[Any, ...]:
        return Simulator, (self.is_single,)


class Adapter(gym.Wrapper[Any, Any, Any, Any]):
    """Once closed, as when another takes its turn, it opens a new environment at its next reset.

    Without `closes`, what `build` gives holds something of the caller's, and is left open.
    """

    def __init__(
        self,
        build: Callable[[], Env],
        simulator: Simulator,
        *,
        closes: bool = True,
        copies_observations: bool = False,
    ) -> None:
        self._build, self._simulator = build, simulator
        self._closes, self._copies_observations = closes, copies_observations
        super().__init__(self._take_turn())
        self._reset_takes = {key for key in ("seed", "options") if takes(self.env.reset, key)}

    def _take_turn(self) -> Env:
        if self._simulator.is_single:
            for other in list(self._simulator.open):
                other.close()
        env, self._is_open = self._build(), True
        self._simulator.open.add(self)
        if env.metadata.get("single_instance"):
            self._simulator.is_single = True
        return env

    def close(self) -> None:
        was_open, self._is_open = self._is_open, False
        self._simulator.open.discard(self)
        if was_open and self._closes:
            self.env.close()

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if not self._is_open:
            self.env = self._take_turn()
        given: dict[str, Any] = {"seed": seed} | ({} if options is None else {"options": options})
        try:
            if seed is not None:
                self._seed(seed)
            result: Any = self.env.reset(**{k: given[k] for k in given.keys() & self._reset_takes})
        except SystemExit as stop:
            raise exited(stop) from stop
        observation, info = result if _has_info(result) else (result, None)
        return snapshot(observation) if self._copies_observations else observation, _info(info)

    def _seed(self, seed: int) -> None:
        """For a `reset` that takes no seed, as in the old gym API, or does nothing with it."""
        bare = self.env.unwrapped
        bare.np_random = np.random.default_rng(seed)
        if "seed" not in self._reset_takes and callable(seed_method := getattr(bare, "seed", None)):
            seed_method(seed)

    def step(self, action: Any) -> Transition:
        if not self._is_open:
            raise InputError("The simulator was closed, or used for another episode, in this one.")
        try:
            step: Any = self.env.step(action)
        except SystemExit as stop:
            raise exited(stop) from stop
        if not (
            type(step) is tuple
            and len(step) == 5
            and type(step[1]) in _NUMBERS
            and type(step[2]) in _FLAGS
            and type(step[3]) in _FLAGS
            and type(step[4]) is dict
        ):
            step = _conformed(step)
        result: Transition = (snapshot(step[0]), *step[1:]) if self._copies_observations else step
        return result


def snapshot(observation: Any) -> Any:
    """Some environments write each observation into the same array, list or tensor."""
    return observation.copy() if type(observation) is np.ndarray else copy.deepcopy(observation)


def exited(stop: SystemExit) -> InputError:
    code = "" if stop.code is None else repr(stop.code)
    return InputError(f"The environment called sys.exit({code}), so the work is not finished.")


def _has_info(result: Any) -> bool:
    """The old API's `reset` gives the observation alone, which may be a pair itself."""
    is_pair = isinstance(result, tuple | list) and len(result) == 2
    return is_pair and isinstance(result[1], Mapping | None)


def _conformed(step: Any) -> Transition:
    if not isinstance(step, tuple | list) or len(step) not in (4, 5):
        raise InputError(
            "step() must give (observation, reward, terminated, truncated, info), or the four "
            f"values of the old gym API, not {step!r:.60}."
        )
    observation, reward, *flags, info = step
    info = _info(info)
    terminated = bool(_scalar(flags[0], "terminated"))
    if len(flags) == 2:
        truncated = flags[1] is not None and bool(_scalar(flags[1], "truncated"))
    else:
        truncated = terminated and bool(info.get("TimeLimit.truncated"))
        terminated &= not truncated
    return observation, float(_scalar(reward, "The reward")), terminated, truncated, info


def _scalar(value: Any, what: str) -> Any:
    """From a number, or an array, a list or a tensor that holds just one."""
    values = np.ravel(value.tolist() if hasattr(value, "tolist") else value)
    if values.size != 1:
        raise InputError(
            f"{what} must be one value, but has {values.size}: {value!r:.60}. Reduce it in step(), "
            "or make a batch of simulators a gymnasium VectorEnv."
        )
    if values[0] is None and what == "terminated":
        return False
    if values[0] is None or values.dtype.kind in "SU":
        raise InputError(f"{what} must be a number, not {value!r:.60}.")
    return values[0]


def _info(info: Any) -> dict[str, Any]:
    return dict(info) if isinstance(info, Mapping) else {}


def share_a_simulator(make: Callable[[], Env], *, is_one_open: bool) -> bool:
    """Whether a second one cannot be opened, or its steps or its closing disturb the first.

    Where a seed does not fix an episode, only an error can tell.
    """
    seed, other_seed = derived_seeds(0, "sharing", 2)
    has_played = False
    try:
        with own_generators(), make() as first:
            alone = _record(_steps(first, seed))
            is_repeatable, has_played = _record(_steps(first, seed)) == alone, True
            with make() as second:
                if second.unwrapped is first.unwrapped:
                    return True
                beside = _record(_steps(first, seed), meanwhile=_steps(second, other_seed))
            after = _record(_steps(first, seed))
    except Exception:  # One that fails even alone will fail again, where the error has a context.
        return has_played or is_one_open
    return is_repeatable and not alone == beside == after


def _steps(env: Env, seed: int) -> Iterator[Any]:
    actions = copy.deepcopy(env.action_space)
    actions.seed(seed)
    yield env.reset(seed=seed)[0]
    masks = isinstance(actions, gym.spaces.Discrete) and mask_method(env)
    for _ in range(_TRIAL_STEPS):
        action = actions.sample(np.ravel(masks()).astype(np.int8)) if masks else actions.sample()
        observation, reward, terminated, truncated, _ = env.step(action)
        yield observation, reward
        if terminated or truncated:
            return


def _record(steps: Iterator[Any], meanwhile: Iterator[Any] | None = None) -> str:
    seed_generators(0)
    seen = []
    for step in steps:
        seen.append(snapshot(step))
        if meanwhile is not None:
            with own_generators():  # To share those alone does no harm.
                next(meanwhile, None)
    return repr(seen)
