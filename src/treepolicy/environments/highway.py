"""Names for highway-env, whose observations and actions depend on its configuration."""

from typing import Any

from treepolicy.environments.environment import Env


def description(env: Env) -> dict[str, Any] | None:
    """For its table of vehicles: the one that is driven, and then the others, nearest first."""
    observation, action = (getattr(env, f"{part}_type", None) for part in ("observation", "action"))
    if not type(observation).__module__.startswith("highway_env."):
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
