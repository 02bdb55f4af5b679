"""All that a model needs to go on learning, as arrays and JSON values: no pickle."""

import operator
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.base_class import BaseAlgorithm

from treepolicy.policy import Floats
from treepolicy.sb3.on_policy import MixedDistribution
from treepolicy.sb3.units import RewardUnits, UnitFree

_COUNTERS = ("num_timesteps", "_n_updates", "_episode_num", "_n_calls", "exploration_rate")
_REPLAY = ("observations", "next_observations", "actions", "rewards", "dones", "timeouts")


def get_state(model: BaseAlgorithm) -> dict[str, Any]:
    state = {key: getattr(owner, name) for key, owner, name in _attributes(model)}
    state |= {key: tensor.detach().cpu().numpy() for key, tensor in _tensors(model)}
    for name, optimizer in _optimizers(model):
        for index, moments in optimizer.state_dict()["state"].items():
            state |= {f"{name}/{index}/{key}": v.cpu().numpy() for key, v in moments.items()}
    if isinstance(venv := model.get_vec_normalize_env(), UnitFree):
        state["reward_units"] = [list(units) for units in venv.reward_units]
    return state


@torch.no_grad()
def set_state(model: BaseAlgorithm, state: Mapping[str, Any]) -> None:
    for key, owner, name in _attributes(model):
        setattr(owner, name, state.get(key, getattr(owner, name)))
    for key, tensor in _tensors(model):
        tensor.copy_(torch.as_tensor(state[key]))
    if isinstance(venv := model.get_vec_normalize_env(), UnitFree):
        venv.reward_units = [RewardUnits(*units) for units in state.get("reward_units", [()])]
        if "reward_units" not in state and venv.action_scales is not None:
            _to_unit_range(model, *venv.action_scales)
    for name, optimizer in _optimizers(model):
        moments: dict[int, dict[str, torch.Tensor]] = {}
        for path in (path for path in state if path.startswith(f"{name}/")):
            _, index, key = path.split("/")
            moments.setdefault(int(index), {})[key] = torch.as_tensor(state[path])
        optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})
    if buffer := getattr(model, "replay_buffer", None):
        # The episodes in play were cut off: no n-step return may run on into new ones.
        was_over = buffer.dones[buffer.pos - 1] > 0
        buffer.timeouts[buffer.pos - 1, ~was_over] = buffer.dones[buffer.pos - 1, ~was_over] = 1


def _to_unit_range(model: BaseAlgorithm, centre: Floats, half: Floats) -> None:
    """A checkpoint of version 0.2 has its actor in the action's units, unless it also chooses."""
    tensors = model.policy.state_dict()
    if isinstance(model.policy.action_dist, MixedDistribution):
        return
    layer = "action_net.maps" if "action_net.maps.bias" in tensors else "action_net"
    weight, bias = tensors[f"{layer}.weight"], tensors[f"{layer}.bias"]
    offset, factor = (bias.new_tensor(v.repeat(len(bias) // len(v))) for v in (centre, half))
    weight /= factor[:, None]
    bias.sub_(offset).div_(factor)
    tensors["log_std"] -= bias.new_tensor(np.log(half))


def _attributes(model: BaseAlgorithm) -> Iterator[tuple[str, object, str]]:
    """The key, the owner and the name of each value that is restored by assigning it."""
    yield from ((name, model, name) for name in _COUNTERS if hasattr(model, name))
    for kind in ("obs_rms", "ret_rms"):
        if moments := getattr(model.get_vec_normalize_env(), kind, None):
            yield from ((f"{kind}/{name}", moments, name) for name in vars(moments))
    if buffer := getattr(model, "replay_buffer", None):
        yield from ((f"replay/{name}", buffer, name) for name in ("pos", "full"))


def _tensors(model: BaseAlgorithm) -> Iterator[tuple[str, torch.Tensor]]:
    """Each shares its memory with the model, and is restored in place."""
    for name, tensor in model.policy.state_dict().items():
        yield f"policy/{name}", tensor
    if (log_ent_coef := getattr(model, "log_ent_coef", None)) is not None:
        yield "log_ent_coef", log_ent_coef
    if buffer := getattr(model, "replay_buffer", None):
        for name in _REPLAY:
            yield f"replay/{name}", torch.from_numpy(getattr(buffer, name)[: buffer.size()])


def _optimizers(model: BaseAlgorithm) -> Iterator[tuple[str, torch.optim.Optimizer]]:
    for name in model._get_torch_save_params()[0]:
        if isinstance(found := operator.attrgetter(name)(model), torch.optim.Optimizer):
            yield name, found
