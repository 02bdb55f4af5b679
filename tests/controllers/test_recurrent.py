import cloudpickle
import numpy as np
import pytest
from sb3_contrib import RecurrentPPO

from tests.controllers.models import make_model, read, save
from tests.tasks import Sign, Track

EPISODE = list(np.random.default_rng(0).uniform(-1, 1, (40, 2)).astype(np.float32))


@pytest.mark.parametrize(
    ("env", "settings"),
    [(Sign, {}), (Track, {"n_lstm_layers": 2}), (Track, {"lstm_kwargs": {"bias": False}})],
)
def test_a_recurrent_model_plays_with_its_memory_and_forgets_between_episodes(env, settings):
    settings = {"lstm_hidden_size": 5} | settings
    model = make_model(RecurrentPPO, env, policy="MlpLstmPolicy", policy_kwargs=settings)
    expected, state = [], None
    for seen in EPISODE:
        action, state = model.predict(seen, state, deterministic=True)
        expected.append(action)
    forgetful = [model.predict(seen, deterministic=True)[0] for seen in EPISODE]
    assert not np.allclose(expected, forgetful, atol=1e-3)
    for source in (model, save(model)):
        teacher = cloudpickle.loads(cloudpickle.dumps(read(source, env)))
        np.testing.assert_allclose(list(map(teacher.act, EPISODE)), expected, atol=1e-4)
        teacher.reset()
        together = teacher.actions.greedy(teacher.outputs(EPISODE))
        np.testing.assert_allclose(together, expected, atol=1e-4)
        assert not teacher.acts_in_batches
