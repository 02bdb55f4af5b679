"""Plays an SB3 policy through torch: a live model's, or one whose code the user trusts."""

import json
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.common.save_util import json_to_data

from treepolicy.errors import TeacherError
from treepolicy.graph import Floats
from treepolicy.teachers.sb3.archive import ON_POLICY, Archive
from treepolicy.teachers.sb3.pickles import Inert

# Parameters that play no part in a deterministic action.
_NOT_THE_ACTOR = ("critic", "target", "value_net", "vf_features", "log_std")

# tanh rounds to 1 in float32 not far beyond the inverse of this.
_NEARLY_ONE = 1 - 1e-6


class TorchNetwork:
    """Maps rows of inputs to action scores, or to actions before they are clipped or squashed."""

    def __init__(self, policy: BasePolicy) -> None:
        self._policy = policy
        self.squashes = policy.squash_output
        self.n_parameters = sum(
            parameter.numel()
            for name, parameter in policy.named_parameters()
            if not any(word in name for word in _NOT_THE_ACTOR)
        )

    def __call__(self, x: Floats) -> Floats:
        policy, rows = self._policy, np.atleast_2d(x)
        policy.set_training_mode(False)
        with torch.no_grad():
            observations, _ = policy.obs_to_tensor(self._observations(rows))
            if isinstance(policy.action_space, spaces.Discrete):
                outputs = _scores(policy, observations)
            else:
                outputs = policy._predict(observations, deterministic=True)
                if policy.squash_output:
                    outputs = outputs.double().clamp(-_NEARLY_ONE, _NEARLY_ONE).atanh()
        return np.asarray(outputs.cpu().numpy(), np.float64).reshape(*x.shape[:-1], -1)

    def _observations(self, rows: Floats) -> Any:
        """The policy does its own one-hot encoding, so it gets the observations back."""
        space = self._policy.observation_space
        if isinstance(space, spaces.Box):
            return rows.reshape(-1, *space.shape)
        each = [spaces.unflatten(space, row) for row in rows]
        if isinstance(space, spaces.Dict):
            return {key: np.array([one[key] for one in each]) for key in space.spaces}
        return np.array(each)


def _scores(policy: Any, observations: Any) -> Any:
    if isinstance(policy, ActorCriticPolicy):
        categorical: Any = policy.get_distribution(observations).distribution
        return categorical.logits
    if hasattr(policy, "quantile_net"):
        return policy.quantile_net(observations).mean(dim=1)
    if hasattr(policy, "q_net"):
        return policy.q_net(observations)
    chosen = policy._predict(observations, deterministic=True)
    return torch.nn.functional.one_hot(chosen, int(policy.action_space.n))


def build_trusted(archive: Archive) -> BasePolicy:
    """Unpickles the policy's class and arguments, which runs whatever code they hold."""
    entries = {key: archive.data.get(key) or {} for key in ("policy_class", "policy_kwargs")}
    try:
        loaded = json_to_data(json.dumps(entries))
        return _build(archive, loaded["policy_class"], loaded["policy_kwargs"])
    except Exception as error:
        raise TeacherError(
            f"Cannot rebuild the policy in {archive.path} ({type(error).__name__}: {error}). "
            "Make the code that defines it importable, for example with --gym-packages."
        ) from error


def build_own(archive: Archive) -> BasePolicy:
    """A policy class of treepolicy's own needs no trust: it is found by name."""
    import treepolicy.sb3

    stand_in: type[Inert] = archive.pickled("policy_class")
    policy_class = getattr(treepolicy.sb3, stand_in.name)
    if not issubclass(policy_class, BasePolicy):
        raise TypeError(f"{stand_in.name} is not a policy")
    kwargs = {k: v for k, v in archive.policy_kwargs.items() if not k.startswith("optimizer_")}
    kwargs.pop("activation_fn", None)  # Only the critic has one.
    return _build(archive, policy_class, kwargs)


def _build(archive: Archive, policy_class: Any, kwargs: dict[str, Any]) -> BasePolicy:
    kwargs = {key: value for key, value in kwargs.items() if key != "device"}
    if archive.algorithm in ON_POLICY:
        kwargs["use_sde"] = archive.data.get("use_sde", False)
    both_spaces = archive.space("observation_space"), archive.space("action_space")
    with torch.random.fork_rng(devices=[]):
        policy: BasePolicy = policy_class(*both_spaces, lambda _: 0.0, **kwargs)
    policy.load_state_dict(archive.weights)
    return policy
