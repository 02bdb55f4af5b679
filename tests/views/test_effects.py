"""`explain` for a whole policy, against loops that are written out here."""

import json

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats

import treepolicy as tp
from tests.policies import AWKWARD_NAMES, random_graph
from tests.views.plants import Dial, Gated, Room, gated_policy, room_policy
from tests.walk import WALK, Noise, Walk, awkward_policy, homing_policy
from treepolicy.errors import InputError
from treepolicy.views import effects

SEEDS = range(6)


def played(act, env):
    """The returns, and every observation."""
    returns, seen = [], []
    for seed in SEEDS:
        (observation, _), total, done = env.reset(seed=seed), 0.0, False
        while not done:
            seen.append(observation)
            observation, reward, *ends, _ = env.step(act(*observation))
            total, done = total + reward, any(ends)
        returns.append(total)
    return np.array(returns), np.array(seen)


def explained(policy, env):
    return tp.explain(policy, env=env, episodes=len(SEEDS), seed=0, workers=1, quiet=True)


def test_each_part_is_held_at_its_mean_where_it_is_reached():
    rules = "if a - 0.5 * b > 0:\n    u = 2 * a + 0.1 * b\nelse:\n    u = 3 * b"
    result = explained(tp.from_rules(rules, Dial), Dial)
    returns, seen = played(lambda a, b: [2 * a + 0.1 * b if a - 0.5 * b > 0 else 3 * b], Dial())
    is_yes = seen @ [1, -0.5] > 0
    (a0, b0), (a1, b1), (_, b2) = (rows.mean(0) for rows in (seen, seen[is_yes], seen[~is_yes]))

    def check(effect, act):
        lost = returns - played(act, Dial())[0]
        interval = stats.ttest_1samp(lost, 0).confidence_interval()
        assert effect.to_dict()["return_lost"] == pytest.approx(lost.mean())
        assert effect.to_dict()["interval"] == pytest.approx(list(interval))

    terms = {(term.node, term.feature): term for term in result.terms}
    assert result.terms[0].effect == max(term.effect for term in result.terms)
    assert terms[1, "a"].effect == pytest.approx(2 * seen[is_yes, 0].std())
    assert terms[0, "b"].effect == pytest.approx(0.5 * seen[:, 1].std())
    assert terms[2, "b"].reach == pytest.approx(np.mean(~is_yes))
    check(terms[1, "a"], lambda a, b: [2 * a1 + 0.1 * b if a - 0.5 * b > 0 else 3 * b])
    check(terms[0, "b"], lambda a, b: [2 * a + 0.1 * b if a - 0.5 * b0 > 0 else 3 * b])

    (feature,) = (one for one in result.features if one.feature == "b")
    check(feature, lambda a, b: [2 * a + 0.1 * b1 if a - 0.5 * b0 > 0 else 3 * b2])
    (split,) = result.splits
    assert split.effect == pytest.approx((seen @ [1, -0.5]).std())
    check(split, lambda a, b: [2 * a + 0.1 * b if a0 - 0.5 * b0 > 0 else 3 * b])


@pytest.mark.slow
def test_a_feature_is_held_inside_the_signals_too():
    result = explained(tp.from_rules("signal s = a * b\nsignal t = s + a\nu = t", Dial), Dial)
    returns, seen = played(lambda a, b: [a * b + a], Dial())
    mean_b, mean_s = seen[:, 1].mean(), seen.prod(axis=1).mean()
    lost = {one.feature: one.return_lost.mean for one in result.features}
    for name, act in (("b", lambda a, b: [a * mean_b + a]), ("s", lambda a, b: [mean_s + a])):
        assert lost[name] == pytest.approx((returns - played(act, Dial())[0]).mean())


def test_the_command_prints_it_and_gives_its_keys(cli):
    homing_policy().save("policy.json")
    command = ("explain", "policy.json", "--env", WALK, "--episodes", 5, "--workers", 1)
    code, out, _ = cli(*command, "--json")
    (term,) = json.loads(out)["terms"]
    # Homing earns -2, -2, -2, -4 and -6, and always going left -10, -6, -4, -4 and -6.
    assert (code, term["node"], term["feature"]) == (0, 0, "position")
    assert term["return_lost"] == pytest.approx(2.8)
    assert "position > 0" in cli(*command)[1] and "are paired" in cli(*command)[1]


@pytest.mark.parametrize(("policy", "env"), [(room_policy, Room), (gated_policy, Gated)])
def test_heads_memory_and_masks_are_explained(policy, env):
    result = explained(policy(), env)
    assert len(result.terms) == sum(graph.n_terms for graph in policy().graphs)
    assert (result.splits[0].node, result.splits[0].reach) == (0, 1)
    assert all(one.return_lost for one in result.terms + result.features + result.splits)


def test_chance_that_no_seed_fixes_is_not_called_paired():
    class Unseeded(Walk):
        def step(self, action):
            observation, _, *rest = super().step(action)
            return observation, np.random.default_rng().normal(), *rest

    result = explained(homing_policy(), Unseeded)
    assert result.to_dict()["paired"] is False and "not paired" in repr(result)


@pytest.mark.slow
def test_it_shows_itself_and_plots_with_names_as_text(monkeypatch):
    monkeypatch.setattr(effects, "MAX_PLAYED", 3)
    policy = awkward_policy(random_graph(np.random.default_rng(0), 1, 9, 2, linear=True), True)
    result = explained(policy, Noise(continuous=True))
    assert [one.return_lost is not None for one in result.terms[2:4]] == [True, False]
    assert "<x>" not in result._repr_html_() and "3 of" in result._repr_html_()
    assert set(result.to_frame()["feature"]) <= set(AWKWARD_NAMES)
    left, right = (figure := Figure()).subplots(1, 2)
    assert result.plot(ax=[left, right]) is figure
    widths = sorted(bar.get_width() for bar in left.patches)
    assert widths == sorted(term.effect for term in result.terms[: effects.MAX_PLOTTED])


def test_a_constant_and_mistakes():
    assert "no terms" in repr(explained(tp.from_rules("left", Walk), Walk))
    with pytest.raises(InputError, match="Give it with --obs"):
        tp.explain(homing_policy(), env=Walk, mask=[1, 1])
    with pytest.raises(InputError, match="Leave out --obs"):
        tp.explain(homing_policy(), [0, 0], episodes=3)


def test_a_faulty_observation_is_explained_by_the_fallback():
    policy = tp.from_rules("u = a", Dial).with_fallback([0.25])
    why = tp.explain(policy, "a=nan b=0")
    assert (why.action.tolist(), why.path) == ([0.25], ()) and "a is faulty" in str(why)
    assert json.dumps(why.to_dict(), allow_nan=False)
    assert tp.explain(policy, "a=0.5 b=nan").action.tolist() == [0.5]
