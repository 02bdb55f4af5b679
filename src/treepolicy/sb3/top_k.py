"""SAC with top-k training of the tree (Panda, Genest and Easwaran, 2026)."""

from functools import partial

import torch
from stable_baselines3 import SAC
from stable_baselines3.common.utils import update_learning_rate
from torch import Tensor

from treepolicy.errors import UnsupportedError
from treepolicy.learners.dtsemnet.network import RegressionNet
from treepolicy.sb3.off_policy import GaussianTreeActor

TOP_K = 4
TEMPERATURE = 0.5
LEAF_RATE_SCALE = 0.25


class TopKSAC(SAC):
    """Each round makes `gradient_steps` full updates on a mix of the best 4 leaves. Then, with
    the routing fixed, the leaves alone get as many updates on the samples for which they rank
    first or second, and half as many on those that they win. Rollouts use the hard tree.
    """

    def train(self, gradient_steps: int, batch_size: int = 64) -> None:
        if not isinstance(self.actor, GaussianTreeActor):
            raise UnsupportedError('TopKSAC trains only "DTSemNetPolicy".')
        try:
            self.actor.shares = lambda tree, x: tree.top_k_shares(x, TOP_K, TEMPERATURE)
            super().train(gradient_steps, batch_size)
            rate = self.lr_schedule(self._current_progress_remaining)
            update_learning_rate(self.actor.optimizer, LEAF_RATE_SCALE * rate)
            for ranks, updates in ((2, gradient_steps), (1, (gradient_steps + 1) // 2)):
                self.actor.shares = partial(_one_of_the_best, ranks=ranks)
                for _ in range(updates):
                    self._update_leaves(batch_size)
        finally:
            self.actor.shares = RegressionNet.hard_shares

    def _update_leaves(self, batch_size: int) -> None:
        assert self.replay_buffer is not None
        observations = self.replay_buffer.sample(batch_size, self._vec_normalize_env).observations
        actions, log_prob = self.actor.action_log_prob(observations)
        values = torch.cat(self.critic(observations, actions), dim=1).amin(dim=1)
        learned = self.log_ent_coef
        ent_coef = self.ent_coef_tensor if learned is None else learned.detach().exp()
        self.actor.optimizer.zero_grad()
        (ent_coef * log_prob - values).mean().backward()
        self.actor.optimizer.step()


@torch.no_grad()
def _one_of_the_best(tree: RegressionNet, x: Tensor, ranks: int) -> Tensor:
    """All the weight on one leaf, drawn evenly from each sample's best `ranks`."""
    drawn = torch.randint(ranks, (len(x), 1), device=x.device)
    leaves = tree.router.top_k(x, ranks)[1].gather(1, drawn)
    return x.new_zeros(len(x), tree.router.n_leaves).scatter_(1, leaves, 1.0)
