import contextlib
import io
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

from tests.controllers.models import (
    assert_plays_as,
    make_model,
    off_centre,
    read,
    replace_member,
    replace_pickles,
    save,
)
from treepolicy.controllers.sb3.pickles import as_array, read_pickle
from treepolicy.errors import TeacherError

WITNESS = Path("created.txt")


class CreatesAFile:
    def __reduce__(self):
        return Path.touch, (WITNESS,)


class Doubling(BaseFeaturesExtractor):
    def __init__(self, observation_space):
        super().__init__(observation_space, features_dim=4)

    def forward(self, observations):
        return torch.cat([observations, observations**2], dim=1)


def test_the_pickle_does_create_a_file_when_it_is_loaded_as_usual():
    pickle.loads(pickle.dumps(CreatesAFile()))
    assert WITNESS.exists()


@pytest.mark.parametrize(
    "key",
    ["policy_class", "policy_kwargs", "lr_schedule", "_last_obs", "observation_space", None],
)
@pytest.mark.parametrize("trust", [False, True])
def test_no_pickle_in_the_data_of_a_stock_model_is_run(key, trust):
    model = make_model(policy_kwargs={"activation_fn": torch.nn.ReLU}).learn(32)
    replaced = []

    def change(name, original):
        if key not in (name, None):
            return original
        replaced.append(name)
        return pickle.dumps(CreatesAFile())

    replace_pickles(save(model), change)
    is_needed = key in ("observation_space", None)
    with pytest.raises(TeacherError) if is_needed else contextlib.nullcontext():
        assert_plays_as(read("model.zip", trust=trust), model)
    assert replaced and not WITNESS.exists()


def test_no_pickle_in_the_weights_is_run():
    torch.save({"weight": CreatesAFile()}, weights := io.BytesIO())
    replace_member(save(make_model()), "policy.pth", weights.getvalue())
    with pytest.raises(TeacherError, match="does not hold plain weights"):
        read("model.zip")
    assert not WITNESS.exists()


def test_no_pickle_in_the_statistics_is_run():
    model = make_model(env=off_centre, normalize={})
    model.get_env().extra = CreatesAFile()
    assert_plays_as(read(save(model, statistics="vecnormalize.pkl"), off_centre), model, off_centre)
    Path("vecnormalize.pkl").write_bytes(pickle.dumps(CreatesAFile()))
    with pytest.raises(TeacherError, match="not a saved VecNormalize"):
        read("model.zip", off_centre)
    assert not WITNESS.exists()


def test_no_python_tag_in_the_config_is_run():
    model = make_model()
    Path("config.yml").write_text(f"note: !!python/object/apply:open [{WITNESS}, w]\n")
    assert_plays_as(read(save(model)), model)
    assert not WITNESS.exists()


@pytest.mark.parametrize(
    ("custom", "named"),
    [
        ({"features_extractor_class": Doubling}, "Doubling"),
        ({"activation_fn": torch.nn.SELU}, "SELU"),
    ],
)
def test_a_custom_architecture_is_read_only_with_trust(custom, named):
    model = make_model(policy_kwargs=custom)
    assert_plays_as(read(save(model), trust=True), model)
    replace_pickles(
        "model.zip", lambda key, data: pickle.dumps(CreatesAFile()) if "policy" in key else data
    )
    with pytest.raises(TeacherError, match=f"{named}.*--trust"):
        read("model.zip")
    assert not WITNESS.exists()


@given(
    arrays.arrays(
        arrays.floating_dtypes(sizes=(16, 32, 64)) | arrays.integer_dtypes(),
        arrays.array_shapes(min_dims=0, max_side=3),
    ),
    st.sampled_from("CF"),
    st.integers(2, 5),
)
def test_arrays_are_rebuilt_from_their_bytes(array, order, protocol):
    array = array.copy(order)
    np.testing.assert_array_equal(as_array(read_pickle(pickle.dumps(array, protocol))), array)


def test_an_array_of_objects_is_refused():
    with pytest.raises(pickle.UnpicklingError, match="numbers"):
        as_array(read_pickle(pickle.dumps(np.array([None]))))
