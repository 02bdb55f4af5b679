import pytest
import torch
from stable_baselines3 import SAC

from treepolicy.sb3.fused import FusedSAC

GRADIENT_STEPS, BATCH_SIZE = 16, 256  # As in configs/dtsemnet/default-sac.yaml.


def prepared(algorithm, policy_kwargs, **kwargs):
    model = algorithm(
        "DTSemNetPolicy",
        "Pendulum-v1",
        learning_rate=0.004,
        n_steps=3,
        tau=0.02,
        buffer_size=100,
        seed=3,
        policy_kwargs={"depth": 3, "critic_lr_scale": 0.5, "net_arch": [64, 64]} | policy_kwargs,
        **kwargs,
    )
    return model.learn(80)  # Fills the buffer, and stops before the first update.


def train_on_the_same_draws(stock, fused, monkeypatch):
    """The stock update draws rows and noise in each step, and the fused one all at once."""
    rows = fused.replay_buffer.sample(GRADIENT_STEPS * BATCH_SIZE)
    noise = torch.randn(GRADIENT_STEPS, 2, BATCH_SIZE, 1)
    batches = map(type(rows), *(column.split(BATCH_SIZE) for column in rows))
    noises = iter(noise.flatten(0, 1))
    with monkeypatch.context() as patch:
        patch.setattr(stock.replay_buffer, "sample", lambda *_, **__: next(batches))
        patch.setattr(torch, "randn_like", lambda _: next(noises))
        stock.train(GRADIENT_STEPS, BATCH_SIZE)
    with monkeypatch.context() as patch:
        patch.setattr(fused.replay_buffer, "sample", lambda *_: rows)
        patch.setattr(torch, "randn", lambda *_: noise)
        patch.delattr(SAC, "train")  # A fallback would compare the stock update with itself.
        fused.train(GRADIENT_STEPS, BATCH_SIZE)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("policy_kwargs", "interval"), [({}, 1), ({"n_critics": 3, "net_arch": [8]}, 3)]
)
def test_the_update_is_that_of_stock_sac(policy_kwargs, interval, monkeypatch):
    stock, fused = (
        prepared(algorithm, policy_kwargs, target_update_interval=interval)
        for algorithm in (SAC, FusedSAC)
    )
    before = fused.policy.parameters_to_vector()
    for _ in range(2):  # The second call goes on from the first one's moments.
        train_on_the_same_draws(stock, fused, monkeypatch)
    assert abs(fused.policy.parameters_to_vector() - before).max() > 0.05
    torch.testing.assert_close(
        fused.policy.state_dict(), stock.policy.state_dict(), atol=1e-4, rtol=0
    )
    torch.testing.assert_close(fused.log_ent_coef, stock.log_ent_coef)
    assert fused._n_updates == stock._n_updates == 2 * GRADIENT_STEPS


@pytest.mark.slow
def test_a_tree_with_hidden_layers_gets_the_stock_update():
    states = []
    for algorithm in (SAC, FusedSAC):
        model = prepared(algorithm, {"hidden": [5]})
        model.train(GRADIENT_STEPS, BATCH_SIZE)
        states.append(model.policy.state_dict())
    torch.testing.assert_close(*states, atol=0, rtol=0)
