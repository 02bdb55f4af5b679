"""Gymnasium's registry, and what is known of particular packages' environments."""

import itertools
import warnings
from typing import Any

import gymnasium as gym
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec, find_highest_version, get_env_id, parse_env_id

from treepolicy.environments.adapter import Env
from treepolicy.environments.user_code import comes_from
from treepolicy.errors import EnvError, import_extra
from treepolicy.phrasing import did_you_mean

_MINIGRID_PREFIXES = ("MiniGrid-", "BabyAI-")


def find_spec(env_id: str) -> EnvSpec:
    current = playable_id(env_id)
    if current == env_id:
        return gym.registry[env_id]
    if current is None:
        hint = did_you_mean(env_id, {_newest_id(known) or known for known in gym.registry})
        raise EnvError(
            f"There is no environment '{env_id}'.{hint} For one from another package add "
            "--gym-packages NAME, and for your own use --env file.py:Name."
        )
    _, _, version = parse_env_id(env_id)
    is_older = version is not None and version < (gym.registry[current].version or 0)
    problem = "has been retired" if is_older else "does not exist"
    raise EnvError(f"The environment '{env_id}' {problem}. Did you mean '{current}'?")


def playable_id(env_id: str) -> str | None:
    """The id itself for as long as it can be made, and then its successor."""
    if env_id not in gym.registry and env_id.startswith(_MINIGRID_PREFIXES):
        import_extra("minigrid", extra="minigrid", purpose=env_id)
    spec = gym.registry.get(env_id)
    return env_id if spec is not None and not _is_retired(spec) else _newest_id(env_id)


def _newest_id(env_id: str) -> str | None:
    """The newest id of the environment that `env_id` names, in any case and version."""
    try:
        namespace, name, _ = parse_env_id(env_id)
    except gym.error.Error:
        return None
    for spec in gym.registry.values():
        if (spec.namespace, spec.name.casefold()) == (namespace, name.casefold()):
            return get_env_id(namespace, spec.name, find_highest_version(namespace, spec.name))
    return None


def _is_retired(spec: EnvSpec) -> bool:
    """Gymnasium keeps the old MuJoCo ids registered, with an entry point that only raises."""
    return getattr(spec.entry_point, "__name__", "").startswith("_raise_")


class FreshWorld(gym.Wrapper[Any, Any, Any, Any]):
    """BipedalWalker's physics world outlives `reset`, and the order in which it solves contacts
    depends on the bodies that it has held. So each episode gets a new world.
    """

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        walker: Any = self.unwrapped
        walker._destroy()
        walker.world = type(walker.world)(gravity=tuple(walker.world.gravity))
        return self.env.reset(**arguments)


def with_fresh_worlds(env: Env) -> Env:
    is_walker = comes_from(env.unwrapped, "gymnasium.envs.box2d.bipedal_walker")
    return FreshWorld(env) if is_walker else env


def _is_minigrid(env: Env) -> bool:
    return comes_from(env.unwrapped, "minigrid.minigrid_env")


def without_mission(env: Env) -> spaces.Space[Any]:
    """The observation space, less a MiniGrid mission that is given as text."""
    space = env.observation_space
    if not (_is_minigrid(env) and isinstance(space, spaces.Dict)):
        return space
    mission = space.spaces.get("mission")
    if mission is None or mission.shape is not None or isinstance(mission, spaces.Dict):
        return space
    if getattr(mission, "ordered_placeholders", None):
        warnings.warn(
            "The mission changes between episodes, and rules cannot read its text, so the policy "
            "will not know it. Wrap the environment to give the mission as categories.",
            stacklevel=1,
        )
    return spaces.Dict([(key, part) for key, part in space.spaces.items() if key != "mission"])


def description(env: Env) -> dict[str, Any] | None:
    """Of an environment whose observations and actions depend on its configuration."""
    return _of_minigrid(env) or _of_highway(env)


def _of_minigrid(env: Env) -> dict[str, Any] | None:
    """Rules read what is in each cell. Colours, and the state of a door, need `include`."""
    if not (_is_minigrid(env) and isinstance(env.action_space, spaces.Discrete)):
        return None
    from minigrid.core.constants import COLOR_TO_IDX, OBJECT_TO_IDX, STATE_TO_IDX

    size = env.get_wrapper_attr("agent_view_size")
    channels = {"": OBJECT_TO_IDX, "_color": COLOR_TO_IDX, "_state": STATE_TO_IDX}
    features: list[Any] = [{"name": "direction", "categories": ["east", "south", "west", "north"]}]
    # The agent stands in the middle of the last row, and looks towards the first.
    for column, row, channel in itertools.product(range(size), range(size), channels):
        name, codes = _cell(size - 1 - row, column - size // 2) + channel, channels[channel]
        features.append(
            {
                "name": name,
                "categories": sorted(codes, key=codes.__getitem__),
                "exclude": bool(channel) and name != "front_state",
            }
        )
    actions = [action.name for action in env.get_wrapper_attr("actions")]
    return {"features": features, "actions": actions[: int(env.action_space.n)]}


def _cell(ahead: int, aside: int) -> str:
    """`front`, `left2` or `front3_right`. The agent's own cell shows what it is `carrying`."""
    moves = (("front", ahead), ("left", -aside), ("right", aside))
    words = [word + (str(steps) if steps > 1 else "") for word, steps in moves if steps > 0]
    return "_".join(words) or "carrying"


def _of_highway(env: Env) -> dict[str, Any] | None:
    """For its table of vehicles: the one that is driven, and then the others, nearest first."""
    observation, action = (getattr(env, f"{part}_type", None) for part in ("observation", "action"))
    if not comes_from(observation, "highway_env"):
        return None
    described: dict[str, Any] = {}
    if observation is not None and type(observation).__name__ == "KinematicObservation":
        vehicles = ["ego", *(f"car{number}" for number in range(1, observation.vehicles_count))]
        described["features"] = [
            {"name": f"{vehicle}_{name}", "kind": "flag" if name == "presence" else "number"}
            for vehicle in vehicles
            for name in observation.features
        ]
    if action is not None and type(action).__name__ == "DiscreteMetaAction":
        described["actions"] = [name.lower() for _, name in sorted(action.actions.items())]
    return described
