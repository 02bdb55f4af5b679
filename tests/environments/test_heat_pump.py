"""The example plant's descriptions and rules, against the plant and its baselines."""

import numpy as np

import treepolicy as tp
from treepolicy.environments.user_code import load_object
from treepolicy.resources import data_folder

FOLDER = data_folder("envs") / "heat_pump"
PLANT = f"{FOLDER / 'heat_pump.py'}:HeatPump"


def played(player, actuator, describe="describe.yaml"):
    options = {"env_kwargs": {"actuator": actuator}, "describe": FOLDER / describe}
    return tp.evaluate(player, PLANT, episodes=2, trace=True, quiet=True, **options)


def test_signals_rebuild_what_the_plant_reports_once_it_has_switched():
    steps = played(FOLDER / "time_of_use.txt", "staged", "signals.yaml").steps()
    switched = steps[steps.groupby("seed")["running"].cummax() == 1]
    assert steps["running"].tolist() == steps["obs.running"].tolist()
    assert switched["dwell"].tolist() == switched["obs.dwell"].tolist()
    assert switched["dwell"].nunique() > 10


def test_the_pi_rules_act_as_the_pi_baseline():
    trace = played(FOLDER / "pi.txt", "inverter").trace(50_000)
    baseline = load_object(f"{FOLDER / 'baselines.py'}:PI")()
    expected = [baseline(observation) for observation in trace.inputs]
    assert len(np.unique(expected)) > 20
    np.testing.assert_allclose(trace.actions, expected, atol=1e-6, rtol=0)


def test_the_mixed_actuator_earns_what_the_inverter_does_at_the_same_speeds():
    def mixed(observation):
        return {"enable": "on" if observation[0] < 50 else "off", "speed": [0.5]}

    np.testing.assert_array_equal(
        played(mixed, "mixed", "mixed.yaml").returns,
        played(lambda observation: [0.5 * (observation[0] < 50)], "inverter").returns,
    )
