"""Importing this registers "DTSemNetPolicy" with PPO, A2C, SAC, TD3, DDPG and DQN, and with
MaskablePPO and TRPO if sb3-contrib is installed.
"""

import contextlib

from stable_baselines3 import A2C, DQN, PPO, SAC, TD3
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy

from treepolicy.sb3.off_policy import DTSemNetDQNPolicy, DTSemNetSACPolicy, DTSemNetTD3Policy
from treepolicy.sb3.on_policy import DTSemNetPolicy, MixedMlpPolicy
from treepolicy.sb3.top_k import TopKSAC

__all__ = [
    "DTSemNetDQNPolicy",
    "DTSemNetPolicy",
    "DTSemNetSACPolicy",
    "DTSemNetTD3Policy",
    "TopKSAC",
]

_POLICIES: dict[type[BaseAlgorithm], type[BasePolicy]] = {
    PPO: DTSemNetPolicy,
    A2C: DTSemNetPolicy,
    SAC: DTSemNetSACPolicy,
    TD3: DTSemNetTD3Policy,  # DDPG shares TD3's aliases.
    DQN: DTSemNetDQNPolicy,
}

with contextlib.suppress(ModuleNotFoundError):
    from sb3_contrib import TRPO, MaskablePPO

    from treepolicy.sb3.maskable import DTSemNetMaskablePolicy

    _POLICIES |= {TRPO: DTSemNetPolicy, MaskablePPO: DTSemNetMaskablePolicy}

for _algorithm, _policy in _POLICIES.items():
    _algorithm.policy_aliases["DTSemNetPolicy"] = _policy

# A saved model names its class by module, so the name must outlive any move of the code.
for _class in (*_POLICIES.values(), MixedMlpPolicy):
    _class.__module__ = __name__
