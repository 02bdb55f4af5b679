import numpy as np
import pytest

from tests.tasks import Sign
from treepolicy.environments.loading import load_task
from treepolicy.training.plateau import Plateau
from treepolicy.training.recipes import resolve_recipe


def stops_after(training, validation, patience=3):
    plateau, rng = Plateau(patience), np.random.default_rng(0)
    for count, (mean, best) in enumerate(zip(training, validation, strict=True), 1):
        for value in rng.normal(mean, 1, 400):
            plateau.add_training_episode(value)
        plateau.add_validation(best + np.array([-1.0, 1.0] * 8))
        if plateau.is_reached:
            return count
    return None


def test_it_stops_once_neither_return_has_risen_for_a_while():
    flat = [0, 50] + [100] * 8
    assert stops_after(flat, flat) == 6
    assert stops_after([0, 50, 100, 101, 102, 103, 104, 104, 104, 104], flat) == 6
    slow = [0, 2, 4, 6, 8, 10, 10, 10, 10, 10]  # Beside a validation too noisy to show it.
    assert stops_after(slow, [0] + [10] * 9) == 9
    assert stops_after(flat, flat, patience=0) is None


def test_a_disastrous_start_does_not_hide_later_gains():
    rising = [-1080, -140, -46, -46, -46, -29, -25, -22, -22, -22, -22]
    assert stops_after(rising, rising) == 11


def test_a_run_that_has_learned_nothing_yet_goes_on():
    assert stops_after([-500] * 12, [-500] * 12) is None


@pytest.mark.parametrize(
    ("env", "overrides", "stops"),
    [
        (Sign, {}, True),
        (Sign, {"n_timesteps": 50_000, "rounds": 9}, False),
        ("Pendulum-v1", {"n_timesteps": 50_000}, False),
        ("Pendulum-v1", {"patience": 2, "distillation.patience": 2}, True),
    ],
)
def test_only_a_run_whose_length_nobody_has_set_stops_early(env, overrides, stops):
    recipe = resolve_recipe("em", load_task(env), overrides=overrides)
    assert bool(recipe.patience) == bool(recipe.distillation.patience) == stops
