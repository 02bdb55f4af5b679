"""The actor of a stock SB3 policy, rebuilt from its weights and played in NumPy."""

import itertools
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from treepolicy.controllers.sb3.archive import ON_POLICY, Archive
from treepolicy.controllers.sb3.inputs import Actor
from treepolicy.policy import Floats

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


class Mlp(Actor):
    """RecurrentPPO's has a `torch.nn.LSTM` before its layers."""

    def __init__(self, archive: Archive) -> None:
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


def _layer_names(archive: Archive) -> Iterator[str]:
    """Those of the actor, from input to output."""
    for part in _ACTOR_PARTS[archive.policy_module]:
        pattern = re.compile(rf"({re.escape(part)}(?:\.(\d+))?)\.weight")
        matches = filter(None, map(pattern.fullmatch, archive.weights))
        yield from (match[1] for match in sorted(matches, key=lambda match: int(match[2] or 0)))


def custom_part(archive: Archive) -> str | None:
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


def _activation(archive: Archive) -> Callable[[Array], Array] | None:
    given = archive.policy_kwargs.get("activation_fn")
    if given is None:
        return _ACTIVATIONS["Tanh" if archive.algorithm in ON_POLICY else "ReLU"]
    match = _TORCH_ACTIVATION.fullmatch(str(given))
    return _ACTIVATIONS.get(match[1]) if match else None
