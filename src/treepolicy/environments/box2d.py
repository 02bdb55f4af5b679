"""Makes an episode of Gymnasium's Box2D tasks depend on its seed alone."""

from typing import Any

import gymnasium as gym


class FreshWorld(gym.Wrapper[Any, Any, Any, Any]):
    """BipedalWalker's physics world outlives `reset`, and the order in which it solves contacts
    depends on the bodies that it has held. So each episode gets a new world.
    """

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        walker: Any = self.unwrapped
        walker._destroy()
        walker.world = type(walker.world)(gravity=tuple(walker.world.gravity))
        return self.env.reset(**arguments)


def keeps_its_world(env: gym.Env[Any, Any]) -> bool:
    names = (f"{base.__module__}.{base.__name__}" for base in type(env.unwrapped).__mro__)
    return "gymnasium.envs.box2d.bipedal_walker.BipedalWalker" in names
