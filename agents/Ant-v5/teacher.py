"""RL Zoo's TRPO agent for Ant-v3, as a teacher for Ant-v5.

It takes 84 contact forces after the 27 numbers of the state. In Ant-v3 they were always zero.
"""

import numpy as np

from treepolicy.controllers.resolver import resolve_controller
from treepolicy.environments.loading import load_task


def trpo():
    same_inputs = load_task("Ant-v4", env_kwargs={"use_contact_forces": True})
    network = resolve_controller("rl-trained-agents/trpo/Ant-v3_1", same_inputs)
    return lambda observation: network.act(np.append(observation[:27], np.zeros(84)))
