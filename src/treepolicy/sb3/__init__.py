"""Importing this registers "DTSemNetPolicy" with PPO, A2C, SAC, TD3, DDPG and DQN."""

from stable_baselines3 import A2C, DQN, PPO, SAC, TD3

from treepolicy.sb3.off_policy import DTSemNetDQNPolicy, DTSemNetSACPolicy, DTSemNetTD3Policy
from treepolicy.sb3.on_policy import DTSemNetPolicy
from treepolicy.sb3.top_k import TopKSAC

__all__ = [
    "DTSemNetDQNPolicy",
    "DTSemNetPolicy",
    "DTSemNetSACPolicy",
    "DTSemNetTD3Policy",
    "TopKSAC",
]

for _algorithm, _policy in (
    (PPO, DTSemNetPolicy),
    (A2C, DTSemNetPolicy),
    (SAC, DTSemNetSACPolicy),
    (TD3, DTSemNetTD3Policy),  # DDPG shares TD3's aliases.
    (DQN, DTSemNetDQNPolicy),
):
    _algorithm.policy_aliases["DTSemNetPolicy"] = _policy
    # A saved model names its class by module, so the name must outlive any move of the code.
    _policy.__module__ = __name__
