import pytest
import torch
from stable_baselines3 import SAC

from treepolicy.sb3.fused import FusedSAC


def prepared(algorithm, **policy_kwargs):
    policy_kwargs = {"depth": 3, "critic_lr_scale": 0.5, "net_arch": [16, 8]} | policy_kwargs
    model = algorithm(
        "DTSemNetPolicy",
        "Pendulum-v1",
        learning_rate=0.01,
        n_steps=2,
        seed=3,
        policy_kwargs=policy_kwargs,
    )
    return model.learn(80)  # Fills the buffer, and stops before the first update.


@pytest.mark.parametrize("policy_kwargs", [{}, {"n_critics": 3, "net_arch": [8]}, {"hidden": [5]}])
def test_the_update_is_that_of_stock_sac(policy_kwargs):
    models = []
    for algorithm in (SAC, FusedSAC):
        models.append(prepared(algorithm, **policy_kwargs))
        before = models[-1].policy.parameters_to_vector()
        for _ in range(6):
            models[-1].train(gradient_steps=1, batch_size=32)
    stock, fused = models
    assert fused._is_covered() == ("hidden" not in policy_kwargs)
    assert abs(fused.policy.parameters_to_vector() - before).max() > 0.03
    torch.testing.assert_close(
        fused.policy.state_dict(), stock.policy.state_dict(), atol=1e-4, rtol=0
    )
    torch.testing.assert_close(fused.log_ent_coef, stock.log_ent_coef)
