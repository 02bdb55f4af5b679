import gc
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from gymnasium import spaces

import treepolicy as tp
from treepolicy.environments.loading import load_task
from treepolicy.errors import EnvError, TreePolicyError

pytest.importorskip("fmpy")
from tests.environments.fmus import build

SIMULATION = {
    "step_seconds": 2,
    "steps": 6,
    "act": ["inflow"],
    "observe": ["level", "target", "drain"],
    "draw": {"drain": "0.2 to 0.4", "target": "1 to 3 every 4"},
    "reward": "-abs(level - target)",
    "metrics": {"travel": "abs(change(inflow))", "out": "pipe.flow"},
    "end_when": "level > 3.9",
}
RULES = "inflow = 3 * target - 3 * level + 0.5"


@pytest.fixture(scope="module", params=[(2, False), (3, False), (2, True), (3, True)], ids=str)
def any_tank(request, tmp_path_factory):
    version, once = request.param
    return build(tmp_path_factory.mktemp("fmu"), version, once=once)


@pytest.fixture(scope="module")
def tank(tmp_path_factory):
    return build(tmp_path_factory.mktemp("fmu"))


def described(**changes):
    return {"simulation": SIMULATION | changes}


def played(fmu, player=None, env_kwargs=None, episodes=3, **changes):
    options = {"describe": described(**changes), "env_kwargs": env_kwargs}
    player = player or tp.from_rules(RULES, fmu, **options)
    return tp.evaluate(player, fmu, episodes=episodes, trace=True, quiet=True, **options)


def test_an_episode_is_the_tanks_equation_with_the_descriptions_reward(any_tank):
    env = load_task(any_tank, describe=described()).environment.make()
    for seed in range(3):
        level, target, drain = env.reset(seed=seed)[0]
        assert level == 1 and 1 <= target <= 3 and 0.2 <= drain <= 0.4
        for step, inflow in enumerate([1.0, 0.25, 0.25, 2.0, 0.0, 1.0], 1):
            seen, reward, terminated, truncated, info = env.step(np.array([inflow]))
            level += 0.2 * (inflow - drain * level)
            assert reward == pytest.approx(-abs(level - target))
            assert (seen[0], seen[2]) == pytest.approx((level, drain))
            assert info["out"] == pytest.approx(drain * level)
            assert info["travel"] == [0, 0.75, 0, 1.75, 2, 1][step - 1]
            assert (seen[1] != target, terminated, truncated) == (step == 4, False, step == 6)
            target = seen[1]
    env.close()


def test_names_units_and_bounds_come_from_the_fmu_and_then_the_description(any_tank):
    task = load_task(any_tank, describe=described())
    level, target, _ = task.schema.features
    assert (level.label, level.bounds, target.bounds) == ("level [m]", (0, 4), (1, 3))
    assert [one.label for one in task.schema.actions.outputs] == ["inflow [m3/s]"]
    assert task.action_space == spaces.Box(0, 2, (1,), np.float64)
    own = {"features": [{"name": "h", "high": 5}, "t", "d"], "actions": [{"name": "q", "high": 1}]}
    policy = tp.from_rules("q = h", any_tank, describe=described() | own)
    assert policy.schema.features[0].bounds == (0, 5) and policy.step_seconds == 2
    assert policy.act([3, 1, 0.3]).tolist() == [1]


def test_by_default_every_input_acts_and_every_output_is_observed(any_tank):
    plain = {"simulation": {"step_seconds": 1, "steps": 1, "reward": "level"}}
    rules = "inflow = 1\ndump = on\nmode = double"
    policy = tp.from_rules(rules, any_tank, describe=plain)
    assert policy.schema.column_names == ["level"]
    result = tp.evaluate(policy, any_tank, describe=plain, episodes=1, quiet=True)
    assert result.mean == pytest.approx(1 + 0.1 * (2 * 1 - 2 * 0.3))


def test_constants_serve_draws_rewards_and_signals(tank):
    changes = {"draw": {"target": "goal / 2 to 0.5 * goal"}, "reward": "goal * target"}
    describe = described(**changes) | {"constants": {"goal": 4}, "signals": {"gap": "goal - level"}}
    assert tp.evaluate("random", tank, describe=describe, episodes=1, quiet=True).mean == 6 * 4 * 2
    assert load_task(tank, describe=describe).schema.encode([1, 2, 0.3])[-1] == 3


def test_a_lone_switch_is_a_choice_and_may_be_observed(any_tank):
    changes = {"act": ["dump"], "observe": ["dump", "mode", "target"]}
    rules = "if dump or mode is single: off\nelse: on"
    policy = tp.from_rules(rules, any_tank, describe=described(**changes))
    trace = played(any_tank, policy, {"mode": "double"}, episodes=1, **changes).trace()
    assert trace.actions.tolist() == [1, 0] * 3


def test_arguments_set_parameters_and_leave_the_other_draws_alone(any_tank):
    free, fixed = (played(any_tank, env_kwargs=kwargs).steps() for kwargs in ({}, {"drain": 0.9}))
    assert set(fixed["drain"]) == {0.9} and len(set(free["drain"])) == 3
    assert fixed["target"].tolist() == free["target"].tolist()


def test_an_episode_ends_by_the_description_the_fmu_or_a_time_limit(any_tank):
    assert set(played(any_tank, "constant:2", end_when="level > 1.5").lengths) == {2}
    assert set(played(any_tank, env_kwargs={"stop_at": 6}).lengths) == {3}
    assert set(played(any_tank, env_kwargs={"max_episode_steps": 9}).lengths) == {9}
    with pytest.raises(EnvError, match=r"step 3 .*FMU failed at 4 seconds"):
        played(any_tank, env_kwargs={"fail_at": 4})


def test_an_fmu_that_allows_one_instance_takes_turns():
    path = build(".", once=True)
    tasks = [load_task(path, describe=described()) for _ in range(2)]
    assert not tasks[0].environment.allows_copies()
    first, second = (task.environment.make() for task in tasks)
    assert first.reset(seed=1)[0].tolist() == second.reset(seed=1)[0].tolist()
    with pytest.raises(TreePolicyError, match="used for another episode"):
        first.step(np.ones(1))
    assert second.step(np.ones(1))[0][0] > 1


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="It counts the files in /proc.")
def test_episodes_leave_no_instance_memory_or_file_behind(any_tank):
    environment = load_task(any_tank, describe=described(metrics={"n": "alive"})).environment

    def after(episodes):
        with environment.make() as env:
            for seed in range(episodes):
                env.reset(seed=seed)
            alive = env.step(np.ones(1))[4]["n"]
        gc.collect()
        return alive, len(os.listdir("/proc/self/fd")), len(gc.get_objects())  # noqa: PTH208

    before, later = after(5), after(25)
    assert later[:2] == before[:2] and later[2] - before[2] < 20


@pytest.mark.slow
def test_workers_play_the_same_and_the_unpacked_files_go(tank):
    Path("tank.yaml").write_text(yaml.safe_dump(described()))
    Path("rules.txt").write_text(RULES)
    Path("temporary").mkdir()
    flags = ["--env", tank, "--describe", "tank.yaml", "--episodes", "4", "--workers", "2"]
    done = subprocess.run(
        [sys.executable, "-m", "treepolicy", "evaluate", "rules.txt", *flags, "--json"],
        env=os.environ | {"TMPDIR": str(Path("temporary").absolute())},
        capture_output=True,
        check=True,
    )
    assert json.loads(done.stdout)["returns"] == played(tank, episodes=4).returns.tolist()
    assert not list(Path("temporary").glob("treepolicy-fmu*"))


@pytest.mark.parametrize("values", ["0.5, 0.7", "0.5 to 0.7"])
def test_vary_sets_a_parameter(tank, values):
    options = {"describe": described(), "episodes": 4, "trace": True, "quiet": True}
    result = tp.evaluate("constant:1", tank, vary=[f"drain: {values}"], **options)
    drains = set(result.steps()["drain"])  # Those of the first scenario.
    assert len(drains) == (4 if "to" in values else 1) and 0.5 <= min(drains) <= max(drains) <= 0.7


@pytest.mark.slow
def test_a_policy_is_trained_on_it_and_keeps_the_length_of_a_step(tank):
    teacher = tp.from_rules(RULES, tank, describe=described())
    brief = {"rounds": 1, "steps_per_round": 300, "validation_episodes": 3}
    options = {"describe": described(), "hyperparams": brief, "test_episodes": 5, "quiet": True}
    run = tp.train(tank, "em", teacher=teacher, simplify=False, max_splits=1, **options)
    assert tp.load(run.path).step_seconds == 2
    assert played(tank, run.policy).mean > played(tank, "constant:0").mean


def test_a_stored_policy_never_loads_it(tank, cli):
    tp.from_rules(RULES, tank, describe=described()).save("policy.json")
    assert str(Path(tank).parent) not in Path("policy.json").read_text()
    code, _, err = cli("evaluate", "policy.json")
    assert code == 2 and "tank.fmu" in err and "only when you name it" in err
    assert "--describe" in cli("evaluate", "policy.json", "--env", tank)[2]


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"interface": "ModelExchange"}, "only model exchange"),
        ({"platform": "win32"}, "no binary for this platform.*It has win32"),
        ({"version": 3, "platform": "x86-windows"}, "no binary for this platform"),
    ],
)
def test_an_fmu_that_cannot_run_here_is_refused_with_the_reason(options, reason):
    with pytest.raises(EnvError, match=reason):
        load_task(build(".", **options), describe=described())


def test_a_file_that_is_no_fmu_and_a_simulation_without_one_are_refused():
    Path("text.fmu").write_text("hello")
    for env, reason in (
        ("text.fmu", "not an FMU"),
        ("no.fmu", "no file"),
        ("Taxi-v4", "for an FMU"),
    ):
        with pytest.raises(TreePolicyError, match=reason):
            load_task(env, describe=described())


@pytest.mark.parametrize(
    ("changes", "kwargs", "cause"),
    [
        ({"act": ["level"]}, {}, "'level' is no input"),
        ({"observe": ["levle"]}, {}, "Did you mean 'level'"),
        ({"observe": ["level", "level"]}, {}, "only once"),
        ({"reward": "-levle"}, {}, "(?s)simulation.reward.*level"),
        ({"draw": {"target": "1 to 3", "drian": "0 to 1"}}, {}, "Did you mean 'drain'"),
        ({"draw": {"target": "3 to 1"}}, {}, "lower end first"),
        ({"draw": {"target": 2}}, {}, "LOW to HIGH"),
        ({"draw": {"target": "1 to 3 every 0"}}, {}, "whole number of steps"),
        ({"draw": {"drain": "0 to 1 every 5"}}, {}, "fixes 'drain' at the start"),
        ({"draw": {"pipe.flow": "0 to 1"}}, {}, "computes 'pipe.flow'"),
        ({"draw": {"drain": "-1 to 1"}}, {}, "from 0 to inf, not -1"),
        ({"steps": 0}, {}, "simulation.steps"),
        ({}, {"drian": 1}, "Did you mean 'drain'"),
        ({}, {"drain": "wide"}, "takes a number"),
        ({}, {"dump": 0.5}, "takes a whole number"),
    ],
)
def test_a_mistake_is_named(tank, changes, kwargs, cause):
    with pytest.raises(TreePolicyError, match=cause):
        load_task(tank, describe=described(**changes), env_kwargs=kwargs)


@pytest.mark.parametrize(
    ("listed", "order"),
    [
        ({"features": ["target", "level", "drain"]}, "level, target, drain"),
        ({"actions": ["dump", "inflow"]}, "inflow, dump"),
    ],
)
def test_a_variable_is_not_given_the_name_of_another(tank, listed, order):
    with pytest.raises(TreePolicyError, match=f"in its order: {order}"):
        load_task(tank, describe=described(act=["inflow", "dump"]) | listed)
