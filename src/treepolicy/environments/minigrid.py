"""MiniGrid's view as named cells. Nothing here imports MiniGrid before an environment has."""

import itertools
import warnings
from typing import TYPE_CHECKING, Any

from gymnasium import spaces, wrappers

if TYPE_CHECKING:
    from treepolicy.environments.environment import Env

ID_PREFIXES = ("MiniGrid-", "BabyAI-")


def _is_minigrid(env: "Env") -> bool:
    return any(base.__module__ == "minigrid.minigrid_env" for base in type(env.unwrapped).__mro__)


def without_mission(env: "Env") -> spaces.Space[Any]:
    """The observation space, less a mission that is given as text."""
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


def stackable(env: "Env") -> "Env":
    """Gymnasium cannot stack the mission's text, so that is left out."""
    space = without_mission(env)
    if space is env.observation_space or not isinstance(space, spaces.Dict):
        return env
    return wrappers.FilterObservation(env, list(space))


def description(env: "Env") -> dict[str, Any] | None:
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
    return {"features": features, "actions": actions[: env.action_space.n]}


def _cell(ahead: int, aside: int) -> str:
    """`front`, `left2` or `front3_right`. The agent's own cell shows what it is `carrying`."""
    moves = (("front", ahead), ("left", -aside), ("right", aside))
    words = [word + (str(steps) if steps > 1 else "") for word, steps in moves if steps > 0]
    return "_".join(words) or "carrying"
