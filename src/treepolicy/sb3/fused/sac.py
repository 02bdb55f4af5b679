"""The update of `SAC.train`, step for step. The tests hold the two to the same parameters."""

import math

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3 import SAC
from torch import nn

from treepolicy.sb3.actors import GaussianTreeActor
from treepolicy.sb3.critic import StackedCritic
from treepolicy.sb3.fused.adam import AdamSteps, is_plain_adam
from treepolicy.sb3.fused.passes import ActorPass, CriticPass, view


class FusedSAC(SAC):
    """Falls back to the stock update for any setting that the passes do not cover."""

    def _is_covered(self) -> bool:
        return (
            self.device.type == "cpu"
            and isinstance(self.observation_space, spaces.Box)
            and isinstance(self.actor, GaussianTreeActor)
            and len(self.actor.tree.router.layers) == 1
            and self.actor.tree.router.path_matrix is not None
            and type(self.critic.activation) is nn.ReLU
            and is_plain_adam(self.actor.optimizer)
            and self.ent_coef_optimizer is not None
            and not getattr(self.policy, "has_gradient_hooks", False)
        )

    def train(self, gradient_steps: int, batch_size: int = 64) -> None:
        if not self._is_covered():
            super().train(gradient_steps, batch_size)
            return
        assert isinstance(self.actor, GaussianTreeActor) and self.replay_buffer is not None
        assert isinstance(self.critic, StackedCritic) and isinstance(
            self.critic_target, StackedCritic
        )
        assert self.ent_coef_optimizer is not None and self.log_ent_coef is not None
        optimizers = [self.ent_coef_optimizer, self.critic.optimizer, self.actor.optimizer]
        self._update_learning_rate(optimizers)
        entropy_adam, critic_adam, actor_adam = map(AdamSteps, optimizers)
        actor, next_actor = ActorPass(self.actor.tree), ActorPass(self.actor.tree)
        critic, target = (CriticPass(c, batch_size) for c in (self.critic, self.critic_target))

        data = self.replay_buffer.sample(gradient_steps * batch_size, self._vec_normalize_env)
        discounts = (1 - data.dones) * (self.gamma if data.discounts is None else data.discounts)
        columns = (data.observations, data.actions, data.rewards, discounts, data.next_observations)
        batches = zip(
            *(view(c.float()).reshape(gradient_steps, batch_size, -1) for c in columns), strict=True
        )
        n_actions = self.actor.n_actions
        noises = view(torch.randn(gradient_steps, 2, batch_size, n_actions))

        for step, (x, taken, rewards, discount, next_x) in enumerate(batches):
            actions, log_prob = actor.forward(x, noises[step, 0])
            ent_coef = math.exp(self.log_ent_coef.item())
            entropy_adam.step([-log_prob.mean(axis=0) - float(self.target_entropy)])

            next_actions, next_log_prob = next_actor.forward(next_x, noises[step, 1])
            next_values = (
                target.forward(next_x, next_actions).min(axis=0) - ent_coef * next_log_prob
            )
            errors = critic.forward(x, taken) - (rewards + discount * next_values)
            critic_adam.step(critic.parameter_gradients(errors / batch_size))

            values = critic.forward(x, actions)
            is_lowest = (values == values.min(axis=0)).astype(np.float32)
            d_actions = critic.action_gradient(is_lowest / -batch_size, n_actions)
            actor_adam.step(actor.parameter_gradients(d_actions, ent_coef / batch_size))

            if step % self.target_update_interval == 0:
                for slow, fast in zip(target.parameters, critic.parameters, strict=True):
                    slow += self.tau * (fast - slow)

        self._n_updates += gradient_steps
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        self.logger.record("train/ent_coef", ent_coef)
        self.logger.record("train/actor_loss", np.mean(ent_coef * log_prob - values.min(axis=0)))
        self.logger.record("train/critic_loss", 0.5 * np.sum(errors**2) / batch_size)
