"""Plays an SB3 policy through torch: a live model's, or one whose code the user trusts."""

import json
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.common.save_util import json_to_data

from treepolicy.controllers.sb3.archive import MASKABLE, ON_POLICY, Archive
from treepolicy.controllers.sb3.inputs import Actor
from treepolicy.controllers.sb3.pickles import Inert
from treepolicy.environments.spaces import Space
from treepolicy.errors import TeacherError
from treepolicy.policy import Floats

# Parameters that play no part in a deterministic action.
_NOT_THE_ACTOR = ("critic", "target", "value_net", "vf_features", "log_std")

# tanh rounds to 1 in float32 not far beyond the inverse of this.
_NEARLY_ONE = 1 - 1e-6


class TorchNetwork(Actor):
    def __init__(self, policy: BasePolicy) -> None:
        self._policy = policy
        self.squashes = policy.squash_output
        self.n_parameters = sum(
            parameter.numel()
            for name, parameter in policy.named_parameters()
            if not any(word in name for word in _NOT_THE_ACTOR)
        )
        self.is_recurrent = hasattr(policy, "lstm_actor")
        # Only treepolicy's own policies have both choices and numbers.
        is_own = type(policy).__module__.startswith("treepolicy.")
        self._is_mixed = is_own and bool(policy._get_constructor_parameters().get("heads"))

    def __call__(self, x: Floats) -> Floats:
        policy, rows = self._policy, np.atleast_2d(x)
        policy.set_training_mode(False)
        with torch.no_grad():
            observations, _ = policy.obs_to_tensor(_observations(policy.observation_space, rows))
            is_discrete = not isinstance(policy.action_space, spaces.Box)
            if self.is_recurrent:
                distribution = self._continue_episode(observations, len(rows))
                outputs = _logits(distribution) if is_discrete else distribution.mode()
            elif self._is_mixed:
                outputs = _before_distribution(policy, observations)
            elif is_discrete:
                outputs = _scores(policy, observations)
            else:
                outputs = policy._predict(observations, deterministic=True)
            if policy.squash_output and not is_discrete:
                outputs = outputs.double().clamp(-_NEARLY_ONE, _NEARLY_ONE).atanh()
        return np.asarray(outputs.cpu().numpy(), np.float64).reshape(*x.shape[:-1], -1)

    def _continue_episode(self, observations: Any, steps: int) -> Any:
        policy: Any = self._policy
        zeros = torch.zeros(policy.lstm_hidden_state_shape, device=policy.device)
        distribution, self.memory = policy.get_distribution(
            observations, self.memory or (zeros, zeros), torch.zeros(steps, device=policy.device)
        )
        return distribution


def _observations(space: Space, rows: Floats) -> Any:
    """The policy does its own one-hot encoding, so it gets the observations back."""
    if isinstance(space, spaces.Box):
        return rows.reshape(-1, *space.shape)  # Not cast: normalised integers are fractions.
    if isinstance(space, spaces.Dict):
        ends = np.cumsum([spaces.flatdim(member) for member in space.values()])
        parts = zip(space.items(), np.split(rows, ends[:-1], axis=1), strict=True)
        return {key: _observations(member, part) for (key, member), part in parts}
    return np.array([spaces.unflatten(space, row) for row in rows])


def _before_distribution(policy: Any, observations: Any) -> Any:
    features = BasePolicy.extract_features(policy, observations, policy.pi_features_extractor)
    return policy.action_net(policy.mlp_extractor.forward_actor(features))


def _logits(distribution: Any) -> Any:
    """Of each head, side by side."""
    heads = getattr(distribution, "distributions", None) or distribution.distribution
    return torch.hstack([head.logits for head in heads]) if type(heads) is list else heads.logits


def _scores(policy: Any, observations: Any) -> Any:
    if getattr(policy, "takes_masks", False):  # A tree's distribution mixes its leaves.
        return _before_distribution(policy, observations)
    if isinstance(policy, ActorCriticPolicy) or is_maskable(type(policy)):
        return _logits(policy.get_distribution(observations))
    if hasattr(policy, "quantile_net"):
        return policy.quantile_net(observations).mean(dim=1)
    if hasattr(policy, "q_net"):
        return policy.q_net(observations)
    chosen = policy._predict(observations, deterministic=True)
    return torch.nn.functional.one_hot(chosen, int(policy.action_space.n))


def is_maskable(policy_class: type) -> bool:
    return any(base.__module__.startswith(MASKABLE) for base in policy_class.__mro__)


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
    if archive.algorithm in ON_POLICY and not is_maskable(policy_class):
        kwargs["use_sde"] = archive.data.get("use_sde", False)
    both_spaces = archive.space("observation_space"), archive.space("action_space")
    with torch.random.fork_rng(devices=[]):
        policy: BasePolicy = policy_class(*both_spaces, lambda _: 0.0, **kwargs)
    policy.load_state_dict(archive.weights)
    return policy
