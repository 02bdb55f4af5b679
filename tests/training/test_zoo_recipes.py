from pathlib import Path

import pytest
from torch import nn

from tests.tasks import Track
from treepolicy.commands.request import parse_pairs
from treepolicy.environments.loading import load_task
from treepolicy.errors import InputError
from treepolicy.training.model import TrainingModel
from treepolicy.training.recipes import resolve_recipe

KWARGS = "dict(net_arch=dict(pi=[3, 5], qf=[4]), activation_fn=nn.ELU)"


@pytest.mark.parametrize(
    "values",
    [
        {"policy_kwargs": KWARGS, "train_freq": [1, "episode"]},
        parse_pairs([f"policy_kwargs:{KWARGS}", "train_freq:(1, 'episode')"]),
    ],
)
def test_zoos_python_values_reach_the_algorithm(values):
    task = load_task(Track)
    overrides = values | {"algo": "td3", "learning_starts": 0, "n_timesteps": 100}
    recipe = resolve_recipe("mlp", task, overrides=overrides)
    model = TrainingModel(task, recipe, seed=0, is_tree=False).model.learn(1)
    first, activation, second, *_ = model.actor.mu
    assert (first.out_features, type(activation), second.out_features) == (3, nn.ELU, 5)
    assert model.num_timesteps == model._n_updates == 8  # One whole episode.


def test_they_are_never_evaluated():
    with pytest.raises(InputError, match="never evaluated"):
        parse_pairs(["policy_kwargs:dict(net_arch=open('ran', 'w'))"])
    assert not Path("ran").exists()
