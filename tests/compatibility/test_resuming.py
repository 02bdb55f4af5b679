"""Runs that version 1 left unfinished go on from where they were."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from stable_baselines3.common.base_class import BaseAlgorithm

import treepolicy as tp
from tests.compatibility.make_fixtures import DAGGER
from tests.compatibility.usage import V1, V2
from treepolicy.training.sweeps.plan import plan_runs

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:The teacher scores badly")]


@pytest.fixture
def starts(monkeypatch):
    """The state of each SB3 model as it starts to learn, under its names in a checkpoint."""
    seen, setup = [], BaseAlgorithm._setup_learn

    def watched(model, *arguments, **keywords):
        state = {f"policy/{key}": value for key, value in model.policy.state_dict().items()}
        state["obs_rms/mean"] = model.get_vec_normalize_env().obs_rms.mean
        if buffer := getattr(model, "replay_buffer", None):
            state["replay/observations"] = buffer.observations[: buffer.size()]
        copied = {key: np.asarray(value).copy() for key, value in state.items()}
        seen.append((model.num_timesteps, copied))
        return setup(model, *arguments, **keywords)

    monkeypatch.setattr(BaseAlgorithm, "_setup_learn", watched)
    return seen


def resume(name):
    run = tp.train(resume=shutil.copytree(V1 / name, name), quiet=True)
    assert json.loads((run.path / "run.json").read_text())["stage"] == "finished"
    assert not list(run.path.rglob("checkpoint"))
    assert tp.evaluate(run, episodes=3, quiet=True).returns == pytest.approx(
        run.evaluation["returns"][:3]
    )
    return run


def curve(folder):
    rows = csv.DictReader((folder / "curve.csv").read_text().splitlines())
    return [(int(row["env_steps"]), float(row["validation_return"])) for row in rows]


def new_steps(folder):
    """Of the points added to the curve, which keeps its old ones. The last is measured again."""
    old, new = curve(V1 / folder), curve(Path(folder))
    assert new[: len(old) - 1] == old[:-1] and new[len(old) - 1][0] == old[-1][0]
    return [steps for steps, _ in new[len(old) :]]


def checkpoint(folder):
    with np.load(V1 / folder / "checkpoint" / "state.npz") as archive:
        arrays = dict(archive)
    return arrays | json.loads(arrays.pop("__json__").tobytes())


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.glob("[!.]*") if file.is_file()}


@pytest.mark.parametrize(
    "folder", ["interrupted_sac", "interrupted_mlp", "interrupted_in_teacher/teacher"]
)
def test_learning_goes_on_with_its_weights_statistics_and_buffer(folder, starts):
    saved = checkpoint(folder)
    resume(folder.removesuffix("/teacher"))
    ((steps, state),) = starts
    assert steps == saved["num_timesteps"] > 0
    for key, value in state.items():
        np.testing.assert_array_equal(value, saved[key], err_msg=key)
    assert min(new_steps(folder)) >= steps and max(new_steps(folder)) >= 256


@pytest.mark.parametrize(
    ("name", "finished"),
    [("interrupted_given_teacher", "sac"), ("interrupted_after_teacher", "distilled")],
)
def test_distillation_plays_only_its_remaining_rounds(name, finished, starts):
    shutil.copytree(V1 / "sac", "sac")  # The given teacher, by the path that the run recorded.
    saved, run = checkpoint(name), resume(name)
    assert 0 < len(new_steps(name)) <= DAGGER["rounds"] - saved["rounds"]
    assert min(new_steps(name)) > saved["env_steps"]
    teacher = json.loads((V1 / finished / "evaluation.json").read_text())
    mean = teacher.get("teacher", teacher)["mean_return"]
    assert run.evaluation["teacher"]["mean_return"] == pytest.approx(mean) and not starts
    assert contents(run.path / "teacher") == contents(V1 / name / "teacher")


def test_a_run_stopped_in_its_search_learns_nothing_again(starts):
    name = "interrupted_simplifying"
    run = resume(name)
    assert not starts and not new_steps(name)
    assert tp.load(run.path / "unsimplified.json") == tp.load(V1 / name / "unsimplified.json")
    assert run.evaluation["env_steps"]["learning"] == 256
    assert run.evaluation["env_steps"]["simplification"] > 0


def test_a_run_of_format_2_goes_on_learning(starts):
    run = tp.train(resume=shutil.copytree(V2 / "interrupted_learning", "run"), quiet=True)
    ((steps, _),) = starts
    assert 0 < steps < run.evaluation["env_steps"]["learning"] and run.evaluation["episodes"] == 5


def test_a_run_stopped_in_the_earlier_search_goes_on_from_its_best_policy():
    def interrupt(round):
        raise KeyboardInterrupt

    best, seen = tp.load(shutil.copytree(V2 / "interrupted_search", "run")), []
    with pytest.raises(KeyboardInterrupt):
        tp.train(resume="run", callback=[seen.append, interrupt], quiet=True)
    run = tp.train(resume="run", callback=seen.append, quiet=True)
    assert seen[0].n_terms == seen[1].n_terms == best.n_terms == 1
    assert run.evaluation["unsimplified"]["n_terms"] == 12


def test_a_finished_sweep_of_format_2_is_found_unless_it_asked_for_something_else():
    shutil.copytree(V2 / "run", "run")
    stored = pd.read_csv(shutil.copytree(V2 / "sweep", Path("sweep")) / "runs.csv")
    options = {"file": V2 / "sweep.yaml", "policy": ["em", "viper+search"], "quiet": True}

    def is_found(**more):
        request = tp.sweep.request(**options | {"policy": "em"} | more).with_file()
        copy = shutil.copytree(V2 / "sweep", Path(f"copy{len(list(Path().iterdir()))}"))
        (job,) = plan_runs(request.variants(), [0], copy)
        return (copy / job.folder).exists()

    assert is_found()
    for more in ({"n_timesteps": 999}, {"max_terms": 3}, {"test_episodes": 6}, {"policy": "viper"}):
        assert not is_found(**more), more
    runs = tp.sweep(**options, out="sweep").runs
    for key in ("folder", "mean_return", "cpu_seconds"):
        assert runs[key].tolist() == stored[key].tolist()


def test_a_sweep_skips_its_finished_run_and_resumes_its_interrupted_one():
    shutil.copytree(V1 / "sweep", "sweep")
    (finished,), (stopped,) = (list(Path("sweep").rglob(f"seed_{seed}")) for seed in (0, 1))
    result = tp.sweep(file=V1 / "sweep.yaml", seeds=2, out="sweep", workers=1, quiet=True)

    assert not result.failures and result.table["seeds"].tolist() == [2]
    assert [Path("sweep", folder) for folder in result.runs["folder"]] == [finished, stopped]
    assert contents(finished) == contents(V1 / finished)
    assert min(new_steps(stopped)) >= checkpoint(stopped)["num_timesteps"] > 0
    assert result.runs["env_steps"].tolist() == [1_024, 1_024]
