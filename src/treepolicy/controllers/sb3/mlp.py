"""The actor of a stock SB3 policy, rebuilt from its weights and played in NumPy."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from treepolicy.controllers.sb3.archive import ON_POLICY, Archive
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


class Lstm:
    """RecurrentPPO's `torch.nn.LSTM`, for one sequence that each call continues."""

    def __init__(self, archive: Archive) -> None:
        own = {
            name.removeprefix("lstm_actor."): tensor.float().numpy()
            for name, tensor in archive.weights.items()
            if name.startswith("lstm_actor.")
        }
        self.n_parameters = sum(array.size for array in own.values())
        self._layers = [
            (
                own[f"weight_ih_l{layer}"],
                own[f"weight_hh_l{layer}"],
                own.get(f"bias_ih_l{layer}", 0) + own.get(f"bias_hh_l{layer}", 0),
            )
            for layer in range(sum(name.startswith("weight_ih") for name in own))
        ]
        self.reset()

    def reset(self) -> None:
        zeros = (np.zeros(recurrent.shape[1], np.float32) for _, recurrent, _ in self._layers)
        self._states = [(hidden, hidden) for hidden in zeros]

    def __call__(self, x: Array) -> Array:
        return np.array([self._step(row) for row in np.atleast_2d(x)]).reshape(*x.shape[:-1], -1)

    def _step(self, values: Array) -> Array:
        states = []
        for (weights, recurrent, bias), (hidden, cell) in zip(
            self._layers, self._states, strict=True
        ):
            enter, keep, new, leave = (weights @ values + recurrent @ hidden + bias).reshape(4, -1)
            cell = special.expit(keep) * cell + special.expit(enter) * np.tanh(new)
            values = special.expit(leave) * np.tanh(cell)
            states.append((values, cell))
        self._states = states
        return values


@dataclass(frozen=True)
class Mlp:
    """Maps rows of inputs to action scores, or to actions before they are clipped or squashed."""

    layers: list[tuple[Array, Array]]
    activation: Callable[[Array], Array]
    n_quantiles: int = 1
    clip_mean: float = 0.0
    lstm: Lstm | None = None

    @property
    def n_parameters(self) -> int:
        own = sum(weights.size + biases.size for weights, biases in self.layers)
        return own + (self.lstm.n_parameters if self.lstm else 0)

    @property
    def is_recurrent(self) -> bool:
        return self.lstm is not None

    def reset(self) -> None:
        if self.lstm:
            self.lstm.reset()

    def __call__(self, x: Floats) -> Floats:
        values = x.astype(np.float32)
        if self.lstm:
            values = self.lstm(values)
        for weights, biases in self.layers[:-1]:
            values = self.activation(values @ weights + biases)
        weights, biases = self.layers[-1]
        values = values @ weights + biases
        if self.n_quantiles > 1:
            values = values.reshape(*x.shape[:-1], self.n_quantiles, -1).mean(axis=-2)
        if self.clip_mean > 0:
            values = values.clip(-self.clip_mean, self.clip_mean)
        return values.astype(np.float64)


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


def read_mlp(archive: Archive) -> Mlp:
    layers = []
    for part in _ACTOR_PARTS[archive.policy_module]:
        pattern = re.compile(re.escape(part) + r"(?:\.(\d+))?\.weight")
        matches = filter(None, map(pattern.fullmatch, archive.weights))
        for match in sorted(matches, key=lambda match: int(match[1] or 0)):
            names = match[0], match[0].removesuffix("weight") + "bias"
            weights, biases = (archive.weights[name].detach().float().numpy() for name in names)
            layers.append((np.ascontiguousarray(weights.T), biases))
    kwargs = archive.policy_kwargs
    clips_mean = archive.algorithm in ("SAC", "TQC") and archive.data.get("use_sde")
    return Mlp(
        layers,
        _activation(archive) or np.tanh,
        n_quantiles=kwargs.get("n_quantiles", 200) if archive.algorithm == "QR-DQN" else 1,
        clip_mean=kwargs.get("clip_mean", 2.0) if clips_mean else 0.0,
        lstm=Lstm(archive) if "lstm_actor.weight_ih_l0" in archive.weights else None,
    )


def squashes(archive: Archive) -> bool:
    return archive.algorithm not in ON_POLICY or bool(archive.policy_kwargs.get("squash_output"))


def _activation(archive: Archive) -> Callable[[Array], Array] | None:
    given = archive.policy_kwargs.get("activation_fn")
    if given is None:
        return _ACTIVATIONS["Tanh" if archive.algorithm in ON_POLICY else "ReLU"]
    match = _TORCH_ACTIVATION.fullmatch(str(given))
    return _ACTIVATIONS.get(match[1]) if match else None
