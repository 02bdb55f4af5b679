"""The actor of an SB3 policy: a stock one rebuilt in NumPy, and any other through torch.

An actor maps rows of inputs to action scores, or to actions before they are clipped or squashed.
A recurrent one reads its rows as the next steps of one episode, and keeps `memory` of it.
"""

import itertools
import json
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from scipy import special
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.common.save_util import json_to_data

from treepolicy.controllers.sb3.archive import MASKABLE, ON_POLICY, ModelZip
from treepolicy.environments.spaces import Space
from treepolicy.errors import TeacherError
from treepolicy.policy import Floats

# Parameters that play no part in a deterministic action.
_NOT_THE_ACTOR = ("critic", "target", "value_net", "vf_features", "log_std")

# tanh rounds to 1 in float32 not far beyond the inverse of this.
_NEARLY_ONE = 1 - 1e-6

Array = NDArray[Any]

_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "ELU": lambda z: np.where(z > 0, z, np.expm1(np.minimum(z, 0))),
    "GELU": lambda z: z * special.ndtr(z),
    "LeakyReLU": lambda z: np.maximum(z, 0.01 * z),
    "Mish": lambda z: z * np.tanh(np.logaddexp(z, 0)),
    "ReLU": lambda z: np.maximum(z, 0),
    "SiLU": lambda z: z * special.expit(z),
    "Sigmoid": special.expit,
    "Softplus": lambda z: np.logaddexp(z, 0),
    "Tanh": np.tanh,
}

# For each stock policy's module, the parts of its actor from input to output. Before SB3 1.8, the
# actor and the critic could begin with shared layers.
_ACTOR_CRITIC = ("mlp_extractor.shared_net", "mlp_extractor.policy_net", "action_net")
_ACTOR_PARTS = {
    "stable_baselines3.common.policies": _ACTOR_CRITIC,
    "stable_baselines3.ppo.policies": _ACTOR_CRITIC,
    "stable_baselines3.dqn.policies": ("q_net.q_net",),
    "stable_baselines3.sac.policies": ("actor.latent_pi", "actor.mu"),
    "stable_baselines3.td3.policies": ("actor.mu",),
    "sb3_contrib.common.maskable.policies": _ACTOR_CRITIC,
    "sb3_contrib.common.recurrent.policies": _ACTOR_CRITIC,
    "sb3_contrib.qrdqn.policies": ("quantile_net.quantile_net",),
    "sb3_contrib.tqc.policies": ("actor.latent_pi", "actor.mu"),
}
_STOCK_EXTRACTOR = re.compile(r"<class 'stable_baselines3\.[\w.]+\.(Flatten|Combined)Extractor'>")
_TORCH_ACTIVATION = re.compile(r"<class 'torch\.nn\.modules\.activation\.(\w+)'>")


class TorchNetwork:
    """A live model's policy, or one whose code is trusted."""

    def __init__(self, policy: BasePolicy) -> None:
        self._policy, self.squashes = policy, policy.squash_output
        self.memory: Any = None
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


class Mlp:
    """From the weights alone. RecurrentPPO's has a `torch.nn.LSTM` before its layers."""

    def __init__(self, archive: ModelZip) -> None:
        arrays = {name: tensor.detach().float().numpy() for name, tensor in archive.weights.items()}
        self._layers = [
            (np.ascontiguousarray(arrays[f"{name}.weight"].T), arrays[f"{name}.bias"])
            for name in _layer_names(archive)
        ]
        self._lstm = {name: arrays[name] for name in arrays if name.startswith("lstm_actor.")}
        self._activation = _activation(archive) or np.tanh
        algorithm, kwargs = archive.algorithm, archive.policy_kwargs
        self._n_quantiles = kwargs.get("n_quantiles", 200) if algorithm == "QR-DQN" else 1
        clips_mean = algorithm in ("SAC", "TQC") and archive.data.get("use_sde")
        self._clip_mean = kwargs.get("clip_mean", 2.0) if clips_mean else 0.0
        self.n_parameters = sum(a.size for a in itertools.chain(*self._layers, self._lstm.values()))
        self.is_recurrent = bool(self._lstm)
        self.memory: Any = None
        self.squashes = algorithm not in ON_POLICY or bool(kwargs.get("squash_output"))

    def __call__(self, x: Floats) -> Floats:
        values = x.astype(np.float32)
        if self.is_recurrent:
            values = np.apply_along_axis(self._lstm_step, -1, values)
        for weights, biases in self._layers[:-1]:
            values = self._activation(values @ weights + biases)
        weights, biases = self._layers[-1]
        values = values @ weights + biases
        if self._n_quantiles > 1:
            values = values.reshape(*x.shape[:-1], self._n_quantiles, -1).mean(axis=-2)
        if self._clip_mean > 0:
            values = values.clip(-self._clip_mean, self._clip_mean)
        return np.asarray(values, np.float64)

    def _lstm_step(self, values: Array) -> Array:
        """`memory` holds each layer's hidden state and cell."""
        own, before, self.memory = self._lstm, self.memory, []
        for layer in range(sum("weight_ih" in name for name in own)):
            weights, recurrent = (own[f"lstm_actor.weight_{of}_l{layer}"] for of in ("ih", "hh"))
            bias = sum(own.get(f"lstm_actor.bias_{of}_l{layer}", 0) for of in ("ih", "hh"))
            hidden, cell = before[layer] if before else np.zeros_like(recurrent[:2])
            enter, keep, new, leave = (weights @ values + recurrent @ hidden + bias).reshape(4, -1)
            cell = special.expit(keep) * cell + special.expit(enter) * np.tanh(new)
            values = special.expit(leave) * np.tanh(cell)
            self.memory.append((values, cell))
        return values


def _layer_names(archive: ModelZip) -> Iterator[str]:
    """Those of the actor, from input to output."""
    for part in _ACTOR_PARTS[archive.policy_module]:
        pattern = re.compile(rf"({re.escape(part)}(?:\.(\d+))?)\.weight")
        matches = filter(None, map(pattern.fullmatch, archive.weights))
        yield from (match[1] for match in sorted(matches, key=lambda match: int(match[2] or 0)))


def _custom_part(archive: ModelZip) -> str | None:
    """What keeps the weights alone from defining the actor, if anything does."""
    if archive.policy_module not in _ACTOR_PARTS:
        return f"a policy class from the module '{archive.policy_module}'"
    extractor = archive.policy_kwargs.get("features_extractor_class")
    if extractor is not None and not _STOCK_EXTRACTOR.fullmatch(str(extractor)):
        return f"the features extractor {extractor}"
    if any("features_extractor" in name for name in archive.weights):
        return "a features extractor with weights"
    if _activation(archive) is None:
        return f"the activation {archive.policy_kwargs['activation_fn']}"
    return None


def _activation(archive: ModelZip) -> Callable[[Array], Array] | None:
    given = archive.policy_kwargs.get("activation_fn")
    if given is None:
        return _ACTIVATIONS["Tanh" if archive.algorithm in ON_POLICY else "ReLU"]
    match = _TORCH_ACTIVATION.fullmatch(str(given))
    return _ACTIVATIONS.get(match[1]) if match else None


Actor = Mlp | TorchNetwork


def saved_actor(archive: ModelZip, *, trust: bool) -> Actor:
    if (custom := _custom_part(archive)) is None:
        return Mlp(archive)
    if not trust:
        if archive.policy_module == "treepolicy.sb3":
            return TorchNetwork(build_own(archive))
        raise TeacherError(
            f"{archive.path} has a custom architecture ({custom}), and rebuilding it runs code "
            "from the file. If you trust the file, add --trust (trust=True in Python)."
        )
    entries = {key: archive.data.get(key) or {} for key in ("policy_class", "policy_kwargs")}
    try:
        loaded = json_to_data(json.dumps(entries))  # This runs whatever code the pickles hold.
        return TorchNetwork(_build(archive, loaded["policy_class"], loaded["policy_kwargs"]))
    except Exception as error:
        raise TeacherError(
            f"Cannot rebuild the policy in {archive.path} ({type(error).__name__}: {error}). "
            "Make the code that defines it importable, for example with --gym-packages."
        ) from error


def build_own(archive: ModelZip) -> BasePolicy:
    """A policy class of treepolicy's own needs no trust: it is found by name."""
    import treepolicy.sb3

    name = archive.pickled("policy_class").name
    policy_class = getattr(treepolicy.sb3, name)
    if not issubclass(policy_class, BasePolicy):
        raise TypeError(f"{name} is not a policy")
    kwargs = {k: v for k, v in archive.policy_kwargs.items() if not k.startswith("optimizer_")}
    kwargs.pop("activation_fn", None)  # Only the critic has one.
    return _build(archive, policy_class, kwargs)


def _build(archive: ModelZip, policy_class: Any, kwargs: dict[str, Any]) -> BasePolicy:
    kwargs = {key: value for key, value in kwargs.items() if key != "device"}
    if archive.algorithm in ON_POLICY and not is_maskable(policy_class):
        kwargs["use_sde"] = archive.data.get("use_sde", False)
    both_spaces = archive.space("observation_space"), archive.space("action_space")
    with torch.random.fork_rng(devices=[]):
        policy: BasePolicy = policy_class(*both_spaces, lambda _: 0.0, **kwargs)
    policy.load_state_dict(archive.weights)
    return policy
