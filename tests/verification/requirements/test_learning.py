import json
import signal
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import treepolicy as tp
from tests.tasks import QUICK
from tests.training.plants import Cards
from tests.vectors import many
from tests.verification.requirements.boiler import BOILER, FUEL, NO_HEAT_WHEN_HOT, Boiler
from treepolicy.environments.loading import load_task
from treepolicy.errors import InputError, PolicyError, TreePolicyError
from treepolicy.policy import TreePolicy
from treepolicy.rollouts.constraints import Constraints, PenalisedEnv
from treepolicy.search.fitness import Fitness
from treepolicy.training.model import TrainingModel
from treepolicy.verification.requirements.reading import read_requirements

BRIEF = QUICK | {"n_timesteps": 1_024, "validations": 2, "simplification.n_timesteps": 2_000}
DISTIL = {"rounds": 2, "steps_per_round": 200, "validation_episodes": 6, "max_splits": 1}
QUIET = {"workers": 1, "quiet": True}


@pytest.fixture
def saved(monkeypatch):
    """Every policy that is written."""
    policies, save = [], TreePolicy.save
    monkeypatch.setattr(TreePolicy, "save", lambda p, path: policies.append(p) or save(p, path))
    return policies


@pytest.mark.slow
@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize("method", ["dtsemnet", "em", "tnt", "viper"])
def test_no_saved_policy_and_no_step_breaks_a_claim(method, continuous, saved):
    class Strict(Boiler):
        def step(self, action):
            breaches.append(self.states[-1][0] > 8 and np.ravel(action)[0] > 0)
            return super().step(action)

    breaches, claim = (
        [],
        NO_HEAT_WHEN_HOT.replace("action == off", "power == 0") if continuous else NO_HEAT_WHEN_HOT,
    )
    settings = {"hyperparams": BRIEF, "algo": "ppo"}
    if method != "dtsemnet":
        settings = {
            "teacher": "constant:1",
            "hyperparams": DISTIL | {"simplification.n_timesteps": 900},
        }
    run = tp.train(
        Strict,
        method,
        env_kwargs={"continuous": continuous},
        require=claim,
        test_episodes=20,
        **settings,
    )
    assert len(saved) >= 3 and all(tp.check(policy) for policy in saved)
    assert np.mean(breaches) < 0.01  # Only the probes of the environment act without guards.
    assert run.evaluation["requirements_met"] and run.evaluation["mean_return"] > 2.5
    assert "# too hot\nif level > 8:" in str(run.policy)
    assert "too hot" in (run.path / "policy.svg").read_text()


def test_claims_that_contradict_each_other_are_refused_before_any_learning():
    with pytest.raises(TreePolicyError, match="level"):
        tp.train(Boiler, require=[NO_HEAT_WHEN_HOT, "when level > 7 then action == on"], out="run")
    assert not Path("run").exists()


def test_a_step_pays_for_what_it_adds_to_the_episodes_penalty():
    task = load_task(Boiler)
    constraints = Constraints(
        read_requirements(task.schema, require=[FUEL, "fuel:sum <= 9"]), task.schema
    )
    mean, every = constraints.penalties.by_scenario[0]
    mean.per_unit, every.per_unit = 0.5, 10.0
    ours, plain = PenalisedEnv(task.environment.make(), constraints), Boiler()
    ours.reset(seed=1), plain.reset(seed=1)
    paid = [plain.step(1)[1] - ours.step(1)[1] for _ in range(12)]
    assert paid == pytest.approx([0.5] * 9 + [10.5] * 3)


@pytest.mark.slow
def test_limits_steer_learning_in_every_scenario_and_a_resumed_run_keeps_them(cli):
    recipe = QUICK | {"simplification.n_timesteps": 60_000}
    needs = {"require": FUEL, "vary": "burn:1,2"}
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(TrainingModel, "save", lambda *_: signal.default_int_handler(0, None))
        tp.train(BOILER, hyperparams=recipe, out="run", **needs)
    with pytest.raises(InputError, match="--requirements is not one"):
        tp.train(BOILER, resume="run", require="mean fuel:sum <= 7")
    code, out, _ = cli("train", "--resume", "run", "--env", BOILER, "--json")
    result = json.loads(out)
    # At most 3 steps of 12 can be heated, and the best 3 earn 2.6.
    assert (code, result["requirements_met"]) == (0, True) and result["mean_return"] > 1.7
    assert [one["scenario"] for one in result["scenarios"]] == ["burn 1", "burn 2"]


@pytest.mark.slow
def test_a_limit_out_of_reach_is_named_and_the_best_policy_is_still_saved(cli):
    Path("rules.txt").write_text("if level > 5:\n  on\nelse:\n  off")
    flags = ("--require", "mean return >= 50", "-n", 3_000, "--workers", 1)
    code, out, _ = cli("simplify", "rules.txt", "-o", "p.json", "--env", BOILER, *flags)
    assert code == 1 and "In the way: require mean return >= 50" in out
    assert tp.load("p.json").provenance.requirements == ("require mean return >= 50",)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{}, {"polish_only": True}, {"max_splits": 1}, {"vector_env": many(Boiler)}]
)
def test_simplify_neither_moves_nor_drops_a_guard_that_costs_return(options):
    rules = tp.from_rules(
        "if level > 8:\n  off\nelif level + 0.1 * other > 3:\n  on\nelse:\n  off", Boiler
    )
    settings = {"env": Boiler, "n_timesteps": 8_000, "test_episodes": 20} | QUIET | options
    kept = tp.simplify(rules, require=NO_HEAT_WHEN_HOT, **settings).policy
    assert kept.graph.splits[0][:2] == (((0, 1.0),), 8.0) and tp.check(kept)
    assert kept.n_splits <= options.get("max_splits", 2)
    if not options:
        assert tp.check(tp.simplify(kept, **settings).policy)
        assert tp.simplify(kept, no_requirements=True, **settings).policy.act([9, 0]) == 1


def test_every_limit_that_is_broken_is_named():
    broken = ["require mean fuel:sum <= -1", "require mean scalded:sum >= 13"]
    result = tp.simplify(
        tp.from_rules("action = off", Boiler),
        env=Boiler,
        require=[*broken, "require scalded:sum <= 12"],
        n_timesteps=1,
        test=False,
        **QUIET,
    )
    assert {text.partition(": ")[2].rstrip(".") for text in result.outcome.unmet} == set(broken)


def test_simplify_keeps_a_written_rule_that_no_episode_reached():
    rules = tp.from_rules("if level + other > 19.99:\n  off\nelse:\n  on", Boiler)
    result = tp.simplify(rules, env=Boiler, n_timesteps=2_000, test=False, **QUIET)
    assert result.policy.graph.splits[0][:2] == rules.graph.splits[0][:2]


@pytest.mark.slow
@pytest.mark.parametrize("continuous", [False, True])
def test_init_can_keep_the_given_terms(continuous):
    rules = "if level > 6:\n  on\nelse:\n  off"
    recipe = {"n_timesteps": 1_024, "n_steps": 32, "n_envs": 4, "batch_size": 128}
    env = {"env": Boiler, "env_kwargs": {"continuous": continuous}}
    if continuous:
        rules = "if level > 6:\n  power = clip(0.1 * level, 0, 1)\nelse:\n  power = clip(0.2, 0, 1)"
    start, recipe = tp.from_rules(rules, **env), recipe | {"critic_warmup": 0, "validations": 2}
    kept, grown = (
        tp.train(init=start, keep_terms=keeps, hyperparams=recipe, simplify=False, **env).policy
        for keeps in (True, False)
    )
    assert kept != start and kept.n_terms <= start.n_terms < grown.n_terms


TUNABLE = (
    "# Heat from here up.\r\nparam  start = 1.5 from 0 to 10   # °C\r\n"
    "param stop = 7 from 6 to 10\r\n"
    "\r\nif level > stop:\r\n\toff\r\nelif level > start:\r\n\ton\r\nelse:\r\n\toff\r\n"
)


@pytest.mark.slow
@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_tune_changes_only_the_numbers_and_keeps_claims_and_limits(encoding, cli):
    Path("rules.txt").write_bytes(TUNABLE.encode(encoding))
    flags = ("--require", FUEL, NO_HEAT_WHEN_HOT, "-n", 30_000, "--workers", 1, "--json")
    flags += ("--encoding", encoding) if encoding == "cp1252" else ()
    code, out, _ = cli("tune", "rules.txt", "-o", "tuned.txt", "--env", BOILER, *flags)
    start, stop = (one["after"] for one in json.loads(out)["parameters"].values())
    # The best is to stop at 8, and to heat on half of the steps less a margin.
    assert code == 0 and 7.5 <= stop <= 8 and 5 >= stop - start >= 4
    expected = TUNABLE.replace("= 1.5", f"= {start:g}").replace("= 7 ", f"= {stop:g} ")
    expected += f"\r\n{FUEL}\r\n{NO_HEAT_WHEN_HOT}\r\n"
    assert Path("tuned.txt").read_bytes() == expected.encode(encoding)


@pytest.mark.slow
def test_tune_without_requirements_prints_each_number_before_and_after():
    Path("rules.txt").write_text(TUNABLE, encoding="utf-8")
    result = tp.tune("rules.txt", env=Boiler, n_timesteps=15_000, **QUIET)
    after = result.parameters["stop"][1]
    assert after > 9 and f"stop   7 -> {after:g}" in str(result)


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        ("on", InputError, "param charge_to = 51 from 45 to 55"),
        (TUNABLE.replace("stop = 7", "stop = 9"), PolicyError, "must keep every claim"),
    ],
)
def test_tune_refuses_with_the_remedy(text, error, message):
    Path("rules.txt").write_text(text, encoding="utf-8")
    with pytest.raises(error, match=message):
        tp.tune("rules.txt", "tuned.txt", env=Boiler, require=NO_HEAT_WHEN_HOT)
    assert not Path("tuned.txt").exists()


@pytest.mark.slow
def test_a_claim_holds_under_masks_while_the_policy_learns_and_after():
    class Strict(Cards):
        def mark(self, question, action):
            breaches.append(question[0] > 0.5 and action == 3)  # The hand always has two cards.
            return super().mark(question, action)

    breaches, claim = [], "when trend > 0.5 then action != ace"
    run = tp.train(
        Strict, action_mask=True, require=[claim], hyperparams=BRIEF, simplify=False, **QUIET
    )
    assert breaches and not any(breaches) and tp.check(run.policy).status == "proved"
    assert run.policy.act([0.9], mask=[1, 0, 0, 1]) == 0


@pytest.mark.slow
@pytest.mark.parametrize("method", ["grow", "dtsemnet", "em"])
def test_a_rate_a_range_a_delay_and_a_lost_sensor_go_together(method):
    lines = [
        "always abs(power - previous(power)) <= 0.3",
        "when level > 8 then power <= previous(power)",
        "vary burn: 0.5 to 1",
        "vary sensor level fault: none, lost",
        "vary actuator power delay: 0 to 1",
        "fallback power = 0",
        "require fuel:sum <= 12",
    ]
    settings = {
        "grow": {"hyperparams": {"simplification.n_timesteps": 4_000}},
        "dtsemnet": {"hyperparams": BRIEF, "algo": "ppo"},
        "em": {"teacher": "constant:1", "hyperparams": DISTIL, "simplify": False},
    }[method]
    plant = {"env_kwargs": {"continuous": True}}
    run = tp.train(Boiler, method, require=lines, test_episodes=5, **plant, **settings, **QUIET)
    assert run.policy.fallback == (0,) and run.evaluation["requirements_met"]
    assert tp.stress(run.policy, Boiler, n_timesteps=600, **plant, **QUIET).requirements_met


PER_FUEL = "return / max(fuel:sum, 1) >= 0.7"


def test_the_steps_of_an_episode_pay_for_a_formula_together():
    task = load_task(Boiler)
    needs = read_requirements(task.schema, require=["mean return / fuel:sum >= 0.7"])
    constraints = Constraints(needs, task.schema)
    constraints.penalties.by_scenario[0][0].per_unit = 2.0
    ours, plain = PenalisedEnv(task.environment.make(), constraints), Boiler()
    ours.reset(seed=1), plain.reset(seed=1)
    earned, kept = np.sum([(plain.step(on)[1], ours.step(on)[1]) for on in [0, 1] * 6], axis=0)
    assert earned - kept == pytest.approx(2 * (0.7 - earned / 6))


@pytest.mark.slow
def test_a_limit_on_a_formula_steers_tuning_and_is_tested_stressed_and_reported():
    Path("rules.txt").write_text(
        "param k = 1 from 0 to 9\nif level * (level - k) > 0: on\nelse: off"
    )
    given = {"env": BOILER, "require": PER_FUEL, **QUIET}
    assert tp.stress("rules.txt", n_timesteps=2_000, **given).requirements_met is False
    tuned = tp.tune("rules.txt", out="tuned.txt", n_timesteps=60_000, **given).policy
    assert "level * (level - k)" in Path("tuned.txt").read_text()
    played = tp.evaluate(tuned, episodes=50, **given)
    ratios = played.measures["return"] / np.maximum(played.measures["fuel:sum"], 1)
    assert played.compliance.limits[0].worst == ratios.min()
    assert np.mean(ratios >= 0.7) > 0.9
    tp.report(tuned, out="report.html", env=BOILER, episodes=5, quiet=True)
    assert "return / max(fuel:sum, 1)" in Path("report.html").read_text()


@pytest.mark.parametrize("measure", ["fuel:sum+scalded:sum", "2*fuel:sum", "-fuel:sum"])
def test_a_formula_that_reads_as_one_key_is_refused_with_the_cause(measure):
    with pytest.raises(InputError, match="put spaces round its operators"):
        tp.evaluate(tp.from_rules("on", Boiler), Boiler, require=f"{measure} <= 3", **QUIET)


def test_under_a_broken_formula_the_search_takes_no_good_step_for_a_setback():
    policy = tp.from_rules("on", Boiler)
    limits = read_requirements(policy.schema, require=["fuel:sum + scalded:sum <= 3"]).limits
    played = tp.evaluate(policy, Boiler, require=limits[0].text, episodes=5, **QUIET)
    fitness = Fitness(limits, policy, played.measures, np.zeros(5, int), lead=1)
    steps = replace(played.trace().episodes, rewards=[0.5, 0.1, 0.9])
    assert fitness.step_costs(steps, np.random.default_rng(0)).argmax() == 1
