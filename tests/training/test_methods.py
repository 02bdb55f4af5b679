"""Choosing a method; growing; and the user's own learners and callbacks."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn.tree import DecisionTreeClassifier
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import EveryNTimesteps

import treepolicy as tp
from tests.tasks import LENGTH, QUICK, SIGN, Sign
from tests.training.runs import ROUNDS
from treepolicy.errors import DivergedError
from treepolicy.training import pipeline
from treepolicy.training.methods import choose_method
from treepolicy.training.planning import outline_of

BRIEF = {"test_episodes": 20, "workers": 1, "quiet": True}


def sign(observation):
    return int(observation.sum() > 0)


@pytest.mark.parametrize(
    ("options", "label"),
    [
        ({}, "auto"),
        ({"n_timesteps": 9, "max_terms": 3, "hyperparams": {"frame_stack": 2}}, "auto"),
        ({"callback": lambda round: None}, "auto"),
        ({"depth": 2}, "dtsemnet+search"),
        ({"algo": "dqn"}, "dtsemnet+search"),
        ({"config": {"gamma": 0.9}}, "dtsemnet+search"),
        ({"teacher": "agent.zip"}, "dtsemnet+search"),
        ({"callback": lambda locals, globals: True}, "dtsemnet+search"),
        ({"simplify": False}, "dtsemnet"),
        ({"policy": "viper"}, "viper"),
        ({"policy": "viper", "find_signals": False}, "viper"),
        ({"policy": "viper+search"}, "viper+search"),
        ({"policy": "viper", "max_terms": 3}, "viper+search"),
        ({"policy": "mlp"}, "mlp"),
    ],
)
def test_the_options_choose_the_method(options, label):
    assert choose_method(tp.train.request(**options)).label == label


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"policy": "grow", "depth": 2}, "'depth' is no setting of --policy grow"),
        ({"policy": "grow", "teacher": sign}, "no --teacher"),
        ({"policy": "grow", "simplify": False}, "--no-simplify"),
        ({"policy": "grow", "init": "CartPole-v1"}, "--policy dtsemnet"),
        ({"policy": "grow", "callback": EveryNTimesteps(1, None)}, "function of one argument"),
        ({"policy": "em", "simplify": False, "find_signals": True}, "--find-signals"),
        ({"policy": DecisionTreeClassifier}, "an estimator such as"),
        ({"policy": DecisionTreeClassifier(), "max_splits": 2}, "size of its own"),
        ({"policy": "mlp", "depth": 2}, "MLP baseline has none"),
        ({"hyperparams": {"simplification.frontier": True}}, "simplify --frontier"),
        ({"policy": "em", "config": {"distillation": None}}, "distillation: Input should be"),
        ({"algo": dict}, "class of Stable-Baselines3"),
        ({"callback": 3}, "callback takes"),
    ],
)
def test_what_does_not_go_together_is_refused_with_the_reason(options, cause):
    with pytest.raises(tp.TreePolicyError, match=cause):
        tp.train(Sign, out="run", **options)
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("options", "finds"),
    [
        ({}, True),
        ({"policy": "grow"}, True),
        ({"find_signals": False}, False),
        ({"policy": "tnt"}, False),
        ({"policy": "tnt", "find_signals": True}, True),
    ],
)
def test_who_finds_signals(options, finds):
    assert outline_of(tp.train.request(Sign, **options)).recipe.simplification.find_signals is finds


GROWING = f"""
import sys
from treepolicy.cli import main

flags = "--policy grow -n 12000 --test-episodes 20 --workers 1 -o run --json"
assert main(["train", "--env", {SIGN!r}, *flags.split()]) == 0
assert "torch" not in sys.modules
"""


@pytest.mark.slow
def test_growing_needs_no_torch_and_says_what_the_baselines_earn(cli):
    done = subprocess.run([sys.executable, "-c", GROWING], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert result["start"] == "grow" and result["mean_return"] > 7 and result["beats_constant"]
    # Either answer is right half of the time.
    baselines = result["constant_return"], result["random_return"]
    assert baselines == pytest.approx([LENGTH / 2] * 2, abs=1)
    assert len(Path("run/curve.csv").read_text().splitlines()) > 2

    command = shlex.split(tp.load("run").provenance.commands[0])[1:]
    assert cli(*command, "--env", SIGN, "-o", "again", "--workers", 1)[0] == 0
    again = tp.train(SIGN, "grow", config="run/recipe.yaml", **BRIEF)
    assert tp.load("again") == tp.load("run") == again.policy


@pytest.mark.slow
def test_a_policy_no_better_than_a_constant_is_called_so():
    class Lottery(Sign):
        def mark(self, question, action):
            return self.np_random.random()

    text = str(tp.train(Lottery, "grow", n_timesteps=4_000, **BRIEF))
    assert "not clearly better than that constant" in text and "--n-timesteps" in text
    assert "the best constant action earns" in text and "random play earns" in text


@pytest.mark.slow
def test_an_unmet_goal_exits_1():
    goal = {"simplification.min_return": LENGTH + 1}
    run = tp.train(Sign, "grow", n_timesteps=5_000, hyperparams=goal, **BRIEF)
    assert run.exit_code == 1 and "The goal was not met" in str(run)


@pytest.mark.slow
def test_auto_trains_dtsemnet_as_far_as_the_search_asks_and_no_step_twice(monkeypatch):
    steps, search = [], pipeline.run_search

    def asking(*arguments, learner, **keywords):
        for share in (0.5, 0.5, 1):
            tree = learner(share)
            steps.append(json.loads(Path("run/run.json").read_text())["env_steps"]["learning"])
        assert tree.schema.actions.size == 1
        return search(*arguments, learner=learner, **keywords)

    monkeypatch.setattr(pipeline, "run_search", asking)
    run = tp.train(Sign, n_timesteps=4_096, callback=lambda round: False, out="run", **BRIEF)
    assert 2_048 <= steps[0] == steps[1] < 4_096 <= steps[2]
    assert run.evaluation["env_steps"]["learning"] == steps[2]
    assert run.policy.provenance.method == f"auto ({run.evaluation['start']})"
    assert "The start that won" in str(run) and not list(run.path.rglob("checkpoint"))


@pytest.mark.slow
def test_auto_grows_on_when_dtsemnet_diverges(monkeypatch):
    answers, search = [], pipeline.run_search

    def diverge(*_):
        raise DivergedError("Training diverged.")

    def asking(*arguments, learner, **keywords):
        answers.append(learner(0.5))
        return search(*arguments, **keywords)

    monkeypatch.setattr(pipeline.Pipeline, "_reinforce", diverge)
    monkeypatch.setattr(pipeline, "run_search", asking)
    run = tp.train(Sign, n_timesteps=4_096, callback=lambda round: False, **BRIEF)
    assert answers == [None] and run.evaluation["start"] == "grow"


@pytest.mark.slow
def test_the_same_call_resumes_a_run_that_is_past_its_sb3_callback():
    def interrupt(round):
        raise KeyboardInterrupt

    recipe = QUICK | {"n_timesteps": 256, "simplification.n_timesteps": 500}
    options = {"policy": "dtsemnet+search", "hyperparams": recipe} | BRIEF
    of_learning = EveryNTimesteps(10**6, None)
    with pytest.raises(KeyboardInterrupt):
        tp.train(Sign, out="run", callback=[of_learning, interrupt], **options)
    run = tp.train(Sign, resume="run", callback=of_learning, **options)
    assert run.evaluation["env_steps"]["simplification"] > 0


@pytest.mark.slow
def test_a_callback_follows_distillation_and_the_search_and_can_end_each():
    seen = []

    def follow(round):
        seen.append(round)
        return np.sum([one.stage == round.stage for one in seen]) < 2

    recipe = ROUNDS | {"rounds": 9}
    run = tp.train(Sign, "tnt", teacher=sign, hyperparams=recipe, callback=follow, **BRIEF)
    assert [one.stage for one in seen] == ["distillation"] * 2 + ["search"] * 2
    assert seen[1].policy == tp.load(run.path / "unsimplified.json")
    assert seen[1].mean_return == np.mean(seen[1].returns)
    steps = run.evaluation["env_steps"]
    assert steps["learning"] == 800 and steps["validation"] == seen[1].env_steps - 800 > 0


@pytest.mark.slow
def test_the_users_estimator_is_the_student_and_is_asked_for_on_resuming():
    def interrupt(round):
        raise KeyboardInterrupt

    student = DecisionTreeClassifier(max_depth=2)
    options = {"teacher": sign, "hyperparams": ROUNDS, "simplify": False} | BRIEF
    with pytest.raises(KeyboardInterrupt):
        tp.train(Sign, student, out="run", callback=interrupt, **options)
    with pytest.raises(tp.TreePolicyError, match="max_depth=2"):
        tp.train(Sign, resume="run", teacher=sign)
    with pytest.raises(tp.TreePolicyError, match="--policy is not one"):
        tp.train(Sign, DecisionTreeClassifier(), resume="run", teacher=sign)
    run = tp.train(Sign, student, resume="run", **options)
    assert run.policy == tp.train(Sign, student, **options).policy
    assert run.policy.depth == 2 and run.evaluation["mean_return"] > 6
    assert not hasattr(student, "tree_")


@pytest.mark.slow
def test_the_users_algorithm_class_learns_with_its_own_arguments():
    updates = []

    class Counting(PPO):
        def __init__(self, *arguments, stride=1, **keywords):
            super().__init__(*arguments, **keywords)
            self.stride = stride

        def train(self):
            updates.append(self.stride)
            super().train()

    recipe = QUICK | {"stride": 3, "n_timesteps": 512}
    run = tp.train(Sign, algo=Counting, hyperparams=recipe, simplify=False, **BRIEF)
    assert updates == [3, 3] and run.policy.provenance.method == "dtsemnet (Counting)"
