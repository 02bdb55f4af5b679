"""Looks up Gymnasium ids, and says what was meant when there is none."""

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, find_highest_version, get_env_id, parse_env_id

from treepolicy.environments.packages import MINIGRID_PREFIXES
from treepolicy.errors import EnvError, import_extra
from treepolicy.phrasing import did_you_mean


def find_spec(env_id: str) -> EnvSpec:
    if env_id not in gym.registry and env_id.startswith(MINIGRID_PREFIXES):
        import_extra("minigrid", extra="minigrid", purpose=env_id)
    spec = gym.registry.get(env_id)
    if spec is not None and not _is_retired(spec):
        return spec
    current = current_id(env_id)
    if current is None:
        hint = did_you_mean(env_id, {current_id(known) or known for known in gym.registry})
        raise EnvError(
            f"There is no environment '{env_id}'.{hint} For one from another package add "
            "--gym-packages NAME, and for your own use --env file.py:Name."
        )
    _, _, version = parse_env_id(env_id)
    is_older = version is not None and version < (gym.registry[current].version or 0)
    problem = "has been retired" if is_older else "does not exist"
    raise EnvError(f"The environment '{env_id}' {problem}. Did you mean '{current}'?")


def current_id(env_id: str) -> str | None:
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
