import errno
import json
import math
import os
import shlex
import shutil
import signal
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import treepolicy as tp
from tests.doomed import DOOMED
from tests.tasks import QUICK, SIGN, Sign, Track, flags
from tests.training.runs import interrupt
from treepolicy.checkpoints import CheckpointFile
from treepolicy.environments.loading import load_task
from treepolicy.errors import InputError, OutputError
from treepolicy.sb3.state import get_state, set_state
from treepolicy.training.model import TrainingModel
from treepolicy.training.recipes import resolve_recipe
from treepolicy.training.run_folder import RunFolder, new_folder

RUN = RunFolder("run")
DISTIL = {"max_splits": 1, "rounds": 6, "steps_per_round": 400, "validation_episodes": 10}


def check_nothing_is_corrupt():
    for file in RUN.path.rglob("[!.]*.*"):
        if file.suffix == ".json":
            json.loads(file.read_text())
        elif file.suffix in (".zip", ".npz"):
            assert zipfile.ZipFile(file).testzip() is None


def curve():
    return np.loadtxt(RUN.curve, delimiter=",", skiprows=1, usecols=(0, 1), ndmin=2).tolist()


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
@pytest.mark.parametrize(
    ("doom", "method"),
    [
        ("SIGINT learning 3000", "dtsemnet"),
        ("SIGKILL learning 3000", "dtsemnet"),
        ("SIGKILL learning 1500", "em"),
        ("SIGTERM simplifying 1500", "dtsemnet"),
        ("SIGKILL simplifying 1500", "dtsemnet"),
        ("SIGKILL saving 18", "dtsemnet"),
    ],
)
def test_a_killed_run_keeps_its_best_policy_and_resumes(doom, method, cli):
    arguments = flags(QUICK)
    if method == "em":
        tp.from_rules("if heat + price > 0:\n  buy\nelse:\n  wait", env=Sign).save("teacher.json")
        arguments = ["--teacher", "teacher.json", "--no-simplify", *flags(DISTIL)]
    command = ["train", "--env", DOOMED, "--policy", method, "--out", "run", *arguments]
    killed = subprocess.run(
        [sys.executable, "-m", "treepolicy", *command],
        env=os.environ | {"DOOM": doom, "PYTHONPATH": str(Path(__file__).parents[2])},
        capture_output=True,
        text=True,
    )
    assert killed.returncode == (-signal.SIGKILL if "KILL" in doom else 130), killed.stderr
    assert "KILL" in doom or f"--env {DOOMED} --resume run" in killed.stderr
    check_nothing_is_corrupt()
    saved, first_point = tp.evaluate("run", env=Sign).mean, curve()[0]
    assert saved > 7

    code, out, err = cli("train", "--resume", "run", "--env", DOOMED, "--json")
    assert code == 0, err
    assert json.loads(out)["mean_return"] >= saved - 0.2
    assert curve()[0] == first_point
    if "simplifying" in doom:
        assert tp.load("run") == tp.train(DOOMED, hyperparams=QUICK, quiet=True).policy
    assert not list(RUN.path.rglob("*.draft")) and not RUN.checkpoint.exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "algo"), [(Sign, "ppo"), (Sign, "dqn"), (Track, "sac"), (Track, "td3")]
)
def test_a_checkpoint_holds_optimiser_statistics_and_replay_buffer(env, algo):
    task = load_task(env)
    small = {"n_steps": 32} if algo == "ppo" else {"learning_starts": 16, "gradient_steps": 2}
    recipe = resolve_recipe("dtsemnet", task, overrides={"algo": algo} | small)
    first, second = (TrainingModel(task, recipe, seed=seed, is_tree=True) for seed in (0, 1))
    first.model.learn(128)
    checkpoint = CheckpointFile(Path("state.npz"))
    checkpoint.save(get_state(first.model))
    set_state(second.model, checkpoint.load())

    assert (second.tree(), second.model.num_timesteps) == (first.tree(), first.model.num_timesteps)
    for name, expected in first.model.get_parameters().items():
        restored = second.model.get_parameters()[name]
        if name.endswith("optimizer"):
            assert expected["state"]
            expected, restored = (
                {(i, k): v for i, moments in o["state"].items() for k, v in moments.items()}
                for o in (expected, restored)
            )
        for key, value in expected.items():
            np.testing.assert_array_equal(restored[key], value)
    if algo != "ppo":
        buffers = first.model.replay_buffer, second.model.replay_buffer
        np.testing.assert_array_equal(*(buffer.observations for buffer in buffers))
    assert second.model.learn(128, reset_num_timesteps=False).num_timesteps > 128


@pytest.mark.slow
def test_a_full_disk_gives_a_clear_error_and_keeps_what_was_saved(cli, monkeypatch):
    room = iter(range(12))

    def fsync(_):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        code, _, err = cli("train", "--env", SIGN, "--out", "run", "--no-simplify", *flags(QUICK))
    assert code == 2 and "No space left" in err
    check_nothing_is_corrupt()
    assert tp.load("run").n_splits == 1
    assert tp.train(SIGN, resume="run", quiet=True).evaluation["mean_return"] > 7.5


def test_runs_started_at_once_get_folders_of_their_own():
    def claim(_):
        with new_folder(None, "Sign") as folder:
            return folder.path

    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(claim, range(32)))) == 32


def test_a_folder_in_use_is_refused():
    with new_folder("run", "Sign"), pytest.raises(OutputError, match="Another run is using"):
        tp.train(Sign, out="run")


def test_resume_takes_no_other_settings():
    interrupted()
    with pytest.raises(InputError, match="Leave the others out"):
        tp.train(resume="run", depth=3)


def interrupted(env=Sign, **options):
    """A run that stopped as it began to learn."""
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(TrainingModel, "save", lambda *_: signal.default_int_handler(0, None))
        brief = QUICK | {"n_timesteps": 256}
        tp.train(env, hyperparams=brief, simplify=False, out="run", quiet=True, **options)


@pytest.mark.parametrize(
    "option",
    [
        {"max_episode_steps": 3},
        {"env_kwargs": {"start": 1}},
        {"describe": {"exclude": ["heat"]}},
        {"seed": 0},
        {"policy": "em"},
        {"teacher": "CartPole-v1"},
        {"env": "CartPole-v1"},
    ],
)
def test_resume_refuses_what_would_change_the_run(option):
    interrupted(SIGN, seed=4)
    with pytest.raises(InputError, match=f"--{next(iter(option)).replace('_', '-')} is not one"):
        tp.train(**{"env": SIGN} | option, resume="run")


@pytest.mark.slow
def test_resume_keeps_the_settings_of_an_environment_from_python_and_takes_them_again():
    interrupted(max_episode_steps=3, env_kwargs={"start": 5}, seed=4)
    run = tp.train(Sign, resume="run", seed=4, quiet=True)
    assert max(run.evaluation["returns"]) <= 3 == run.policy.provenance.max_episode_steps
    assert run.policy.act([0, 0]) in (5, 6)


@pytest.mark.slow
def test_resume_applies_the_device_and_the_log():
    pytest.importorskip("tensorboard")
    interrupted()
    with pytest.raises(InputError, match="abacus"):
        tp.train(Sign, resume="run", device="abacus")
    tp.train(Sign, resume="run", tensorboard_log="log", quiet=True)
    assert list(Path("log").rglob("events.*"))


@pytest.mark.slow
@pytest.mark.parametrize("room", range(7))
def test_a_disk_that_fills_at_any_early_file_leaves_a_folder_to_resume_or_reuse(room, monkeypatch):
    left = iter(range(room))

    def fsync(_):
        if next(left, None) is None:
            raise OSError(errno.EFBIG, os.strerror(errno.EFBIG))

    settings = {"hyperparams": QUICK | {"n_timesteps": 256}, "simplify": False, "out": "run"}
    with monkeypatch.context() as patch, pytest.raises(OutputError):
        patch.setattr(os, "fsync", fsync)
        tp.train(Sign, **settings)
    assert RUN.record.exists() == RUN.policy.exists()
    assert tp.train(Sign, **({"resume": "run"} if RUN.record.exists() else settings)).policy


def test_a_folder_left_before_run_json_is_reused_but_a_users_recipe_is_not_replaced():
    RUN.path.mkdir()
    RUN.recipe.write_text("depth: 2")
    with pytest.raises(OutputError, match="not empty"), new_folder("run", "Sign"):
        pass
    (RUN.path / ".lock").touch()
    RUN.init.touch()
    with new_folder("run", "Sign"):
        assert not RUN.init.exists()


@pytest.mark.slow
def test_a_run_keeps_its_policy_when_its_folder_is_deleted():
    run = tp.train(Sign, hyperparams=QUICK | {"n_timesteps": 256}, simplify=False, quiet=True)
    saved = tp.load(run)
    shutil.rmtree(run.path)
    assert run.policy == saved


@pytest.mark.slow
def test_the_printed_commands_name_all_that_a_run_does_not_store(cli):
    def press_ctrl_c(round):
        raise KeyboardInterrupt

    Path("plant.py").write_text("from tests.tasks import Sign\ndef make(cap):\n    return Sign()")
    Path("names.yaml").write_bytes("features: [größe, preis]".encode("cp1252"))
    asked = {"env_kwargs": {"cap": math.inf}, "describe": "names.yaml", "encoding": "cp1252"}
    asked |= {"n_timesteps": 10_000, "trust": True, "workers": 1, "out": "run", "quiet": True}
    with pytest.raises(KeyboardInterrupt, match="--trust") as stop:
        tp.train("plant.py:make", "grow", **asked, callback=press_ctrl_c)
    resume = shlex.split(str(stop.value).partition("with: treepolicy")[2])
    code, out, _ = cli(*resume, "--workers", 1, "--describe", "names.yaml")
    assert code == 0
    assert out.endswith("cap:.inf --describe names.yaml --encoding cp1252\n")


@pytest.mark.slow
def test_a_vector_environment_must_be_named_again():
    Path("copies.py").write_text(
        "from tests.tasks import Sign\nfrom tests.vectors import many\nmake = many(Sign)\n"
    )
    interrupt(SIGN, "dtsemnet", vector_env="copies.py:make")
    with pytest.raises(InputError, match=r"was copies\.py:make.* --vector-env again"):
        tp.train(SIGN, resume="run", quiet=True)
    finished = tp.train(SIGN, resume="run", vector_env="copies.py:make", quiet=True)
    assert tp.train(resume="run").evaluation == finished.evaluation


@pytest.mark.slow
def test_a_teachers_code_runs_on_resuming_only_if_it_is_named_again():
    def interrupt(_):
        raise KeyboardInterrupt

    Path("agent.py").write_text("def act(observation):\n    return int(observation[3] > 0)\n")
    given = {"teacher": "agent.py:act", "simplify": False, "hyperparams": DISTIL, "workers": 1}
    with pytest.raises(KeyboardInterrupt, match=r"--teacher agent\.py:act"):
        tp.train("CartPole-v1", "em", out="run", callback=interrupt, test_episodes=2, **given)
    with pytest.raises(InputError, match="runs no code"):
        tp.train(resume="run")
    assert tp.train(resume="run", teacher="agent.py:act").evaluation["returns"]
