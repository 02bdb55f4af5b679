from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from scipy import stats

import treepolicy as tp
from treepolicy.environments.loading import load_task
from treepolicy.errors import InputError
from treepolicy.verification.requirements.reading import read_requirements, requirements_for
from treepolicy.verification.requirements.scenario_env import in_scenarios
from treepolicy.verification.requirements.scenarios import scenario_at, seed_for, shares_at

STEPS = 20


class Echo(gym.Env):
    """It shows the time and its argument, and reports the action that it got."""

    observation_space, action_space = gym.spaces.Box(-99, 99, (2,)), gym.spaces.Box(0, 99, (1,))
    metadata = {"feature_names": ["time", "gain"], "action_names": ["u"]}

    def __init__(self, gain=1.0, **_):
        self.gain = gain

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.float32([0, self.gain]), {}

    def step(self, action):
        self.time += 1
        info = {"got": float(action[0])}
        return np.float32([self.time, self.gain]), 0.0, False, self.time == STEPS, info


TASK = load_task(Echo, None)


def scenarios(*vary):
    return read_requirements(TASK.schema, vary=vary).scenarios


def episodes(vary, seeds, **options):
    """What is seen, and what the plant gets when it is sent 1, 2, 3 and so on."""
    with in_scenarios(TASK, scenarios(vary), **options).environment.make() as env:
        for seed in seeds:
            first, _ = env.reset(seed=seed)
            steps = [env.step(np.float32([time + 1])) for time in range(STEPS)]
            yield np.array([first, *(s[0] for s in steps)]), [s[4]["got"] for s in steps]


def test_a_seed_draws_uniformly_from_each_range_whatever_the_other_lines():
    alone = scenarios("gain: 0.7 to 1.3")
    among = scenarios("mass: -1 to 1", "mode: a, b", "gain: 0.7 to 1.3")
    draws = [scenario_at(among, seed).env_kwargs for seed in range(300)]
    gains, masses = ([draw[key] for draw in draws] for key in ("gain", "mass"))
    assert gains == [scenario_at(alone, seed).env_kwargs["gain"] for seed in range(300)]
    assert stats.kstest(gains, stats.uniform(0.7, 0.6).cdf).pvalue > 0.01
    assert abs(np.corrcoef(gains, masses)[0, 1]) < 0.15
    seen = [readings[0, 1] for readings, _ in episodes("gain: 0.7 to 1.3", range(5))]
    assert seen == np.float32(gains[:5]).tolist()


@pytest.mark.parametrize("n_ranges", [1, 3, 16])
def test_a_seed_can_hold_a_chosen_draw_and_its_words_give_it_again(n_ranges):
    found = scenarios("mode: a, b, c", *(f"k{i}: {i} to {2 * i + 0.3}" for i in range(n_ranges)))
    for shares in np.random.default_rng(0).integers(2, size=(5, n_ranges)).tolist():
        seed = seed_for(3, 2**32 - 2, shares)
        assert seed < 2**63 and shares_at(found, seed) == shares
        drawn = scenario_at(found, seed)
        ends = [(i, 2 * i + 0.3)[share] for i, share in enumerate(shares)]
        assert list(drawn.env_kwargs.values()) == ["c", *ends]
        assert scenarios(*drawn.vary) == (drawn,)


@pytest.mark.parametrize("fault", ["stuck", "lost"])
def test_a_sensor_fails_from_a_random_step_on(fault):
    onsets = set()
    for seen, _ in episodes(f"sensor time fault: {fault}", range(40)):
        onset = int((seen[:, 0] == np.arange(STEPS + 1)).sum())
        after = onset - 1 if fault == "stuck" else np.nan
        np.testing.assert_array_equal(seen[onset:, 0], after)
        assert (seen[:, 1] == 1).all() and seen.dtype == np.float32
        onsets.add(onset)
    assert len(onsets) > 12 and min(onsets) >= 1 and max(onsets) < STEPS


def test_a_learner_never_sees_a_lost_reading_and_the_fallback_acts():
    ((seen, got),) = episodes("sensor time fault: lost", [3], fallback=(77.0,))
    onset = int(seen[-1, 0]) + 1
    assert got == [*range(1, onset + 1), *[77] * (STEPS - onset)] and onset < STEPS


def test_an_actuator_is_delayed():
    (_, prompt), (_, late) = episodes("actuator u delay: 0, 3", [0, 1])
    assert (prompt, late) == (list(range(1, STEPS + 1)), [1, 1, 1, *range(1, STEPS - 2)])
    assert {got.count(1) - 1 for _, got in episodes("actuator u delay: 1 to 3", range(20))} == {
        1,
        2,
        3,
    }


def test_evaluate_plays_the_fallback_while_a_reading_is_lost():
    policy = tp.from_rules("u = 0.1 * time", Echo)
    lines = ["fallback u = 50", "got:last == 50"]
    result = tp.evaluate(policy, Echo, require=lines, vary="sensor time fault: lost", episodes=5)
    assert result.compliance.is_met and result.policy.fallback == (50,)
    with pytest.raises(InputError, match="fallback ACTION"):
        requirements_for(TASK, vary=["sensor time fault: none, lost"])


def test_private_values_are_not_recorded_and_are_asked_for_again():
    lines = ["weather: /data/a/x.epw, /data/b/x.epw", "api_token: hunter2"]
    required = requirements_for(TASK, vary=lines)
    names = [scenario.name for scenario in required.scenarios]
    policy = required.recorded_in(tp.from_rules("u = 1", Echo))
    for text in (policy.save(Path("p.json")).read_text(), str(names)):
        assert "/data" not in text and "hunter2" not in text
    assert len(set(names)) == 2
    with pytest.raises(InputError, match="'vary weather' are private"):
        requirements_for(TASK, policy)
    assert requirements_for(TASK, policy, vary=lines).scenarios == required.scenarios


def test_a_sensor_is_not_varied_where_the_policy_has_other_digits_than_the_task():
    whole = {"features": ["state"]}
    policy = tp.from_rules("if row > 1: north\nelse: south", "Taxi-v4")
    with pytest.raises(InputError, match="split a state into other digits"):
        tp.evaluate(policy, "Taxi-v4", describe=whole, vary=["sensor column fault: stuck"])
