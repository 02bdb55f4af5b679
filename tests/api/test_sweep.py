import csv
import json
import os
import threading
import time
from pathlib import Path

import pandas as pd
import pytest

import treepolicy as tp
from tests.tasks import QUICK, SIGN, Sign
from treepolicy.documents import format_yaml
from treepolicy.sweeps.summary import summarise, to_csv, to_markdown

BRIEF = {key: QUICK[key] for key in QUICK if key != "depth"} | {
    "n_timesteps": 1_024,
    "validations": 2,
}


def policies(result):
    return [tp.load(result.path / folder) for folder in result.runs["folder"]]


@pytest.mark.slow
def test_a_grid_is_ranked_on_validation_and_a_rerun_skips_what_is_finished(cli):
    settings = {"env": SIGN, "seeds": 2, "depth": 1, "simplify": False, "hyperparams": BRIEF}
    Path("plan.yaml").write_text(format_yaml(settings))
    command = (
        "sweep",
        "plan.yaml",
        "--grid",
        "learning_rate:1e-9,0.05",
        "--workers",
        "2",
        "--json",
    )
    code, out, _ = cli(*command)
    result, folder = json.loads(out), Path("sweeps/plan")
    assert code == 0 and len(result["runs"]) == 4
    assert [row["variant"][-5:] for row in result["table"]] == ["=0.05", "1e-09"]
    reports = (
        "runs.csv",
        "summary.csv",
        "summary.md",
        "learning_curves.png",
        "return_against_size.png",
    )
    assert all((folder / name).stat().st_size for name in reports)

    # A worker gives the rules that `train` gives here, from the recipe that the sweep wrote.
    best = next(row for row in result["runs"] if row["seed"] == 1 and "0.05" in row["variant"])
    run = tp.train(SIGN, config=result["recipes"]["Sign"], seed=1, simplify=False, quiet=True)
    assert run.policy == tp.load(folder / best["folder"])

    written = {file: file.stat().st_mtime_ns for file in folder.rglob("policy.json")}
    assert json.loads(cli(*command)[1]) == result
    assert written == {file: file.stat().st_mtime_ns for file in folder.rglob("policy.json")}


@pytest.mark.slow
def test_a_run_that_fails_or_crashes_does_not_stop_the_rest():
    # Defined here, as in a notebook cell, so that a worker cannot import them.
    def failing():
        env = Sign()
        env.mark = lambda *_: 1 / 0
        return env

    def crashing():
        env = Sign()
        env.mark = lambda *_: os._exit(1)
        return env

    with pytest.warns(UserWarning, match="failed"):
        result = tp.sweep(
            [crashing, failing, Sign],
            seeds=1,
            hyperparams=BRIEF,
            simplify=False,
            workers=2,
            quiet=True,
        )
    crashed, failed = result.failures.values()
    assert "died" in crashed and "ZeroDivisionError" in failed
    assert result.runs["mean_return"].notna().tolist() == [False, False, True]


@pytest.mark.slow
def test_a_cluster_needs_no_shared_disk_and_outlives_a_worker(tmp_path):
    distributed, psutil = map(pytest.importorskip, ["distributed", "psutil"])
    tp.from_rules("if heat + price > 0:\n  buy\nelse:\n  wait", env=Sign).save("teacher.json")
    sweep = {"env": SIGN, "seeds": 3, "policy": "viper", "max_splits": 3, "teacher": "teacher.json"}
    sweep |= {
        "hyperparams": {"rounds": 2, "steps_per_round": 500},
        "simplify": False,
        "quiet": True,
    }
    cluster = distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        worker_dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        local_directory=str(tmp_path / "dask"),
    )
    killed = []

    def kill_a_busy_worker():
        while not (busy := [at for at, tasks in client.processing().items() if tasks]):
            time.sleep(0.05)
        nanny = next(n for n in cluster.workers.values() if n.worker_address == busy[0])
        psutil.Process(nanny.pid).kill()
        killed.append(busy[0])

    with cluster, distributed.Client(cluster, set_as_default=False) as client:
        Path("elsewhere").mkdir()
        client.run(os.chdir, str(tmp_path / "elsewhere"))
        threading.Thread(target=kill_a_busy_worker, daemon=True).start()
        remote = tp.sweep(**sweep, scheduler=cluster.scheduler_address, out="remote")
    assert killed and not remote.failures
    assert not list(Path("elsewhere").iterdir())
    here = tp.train(
        SIGN, "viper", seed=2, max_splits=3, teacher="teacher.json", simplify=False,
        hyperparams=sweep["hyperparams"], quiet=True,
    )  # fmt: skip
    assert policies(remote)[2] == here.policy


@pytest.mark.slow
def test_the_mlp_baseline_stands_beside_the_trees():
    result = tp.sweep(
        SIGN, seeds=1, n_timesteps=256, baseline=True, simplify=False, workers=1, quiet=True
    )
    assert result.table["variant"].tolist() == ["dtsemnet", "mlp"]
    assert result.runs["n_parameters"].iloc[1] > 1_000


def runs_of(name, returns):
    return pd.DataFrame({"env": name, "variant": "tnt", "mean_return": returns, "error": None})


@pytest.mark.slow
def test_the_statistics_over_seeds():
    (row,) = summarise(runs_of("a", [0, 10, 20, 30, 40, 50, 60, 1000])).to_dict("records")
    assert (row["mean"], row["iqm"], row["worst"]) == (151.25, 35, 0)
    assert row["mean_low"] < 151.25 < row["mean_high"] and row["iqm_low"] < 35 < row["iqm_high"]


def test_users_text_stays_text():
    table = summarise(runs_of('=cmd|"a,b"', [-1.0]))
    (row,) = csv.DictReader(to_csv(table).splitlines())
    assert (row["env"], row["mean"]) == ('\'=cmd|"a,b"', "-1")
    assert '| =cmd\\|"a,b" |' in to_markdown(table)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--grid", "gama:0.9,0.99"], "Did you mean 'gamma'"),
        (["--policy", "dtsemnet", "tmt"], "tnt"),
        (["--seeds", "-1"], "seeds"),
        (["--seeds", "100001"], "100,001 runs"),
        (["--workers", "0"], "--workers"),
        (["--teacher", "missing.zip"], "missing.zip"),
    ],
)
def test_a_mistake_is_found_before_the_first_run(arguments, cause, cli):
    code, _, err = cli("sweep", "--env", SIGN, *arguments)
    assert code == 2 and cause in err
    assert not Path("sweeps").exists()


@pytest.mark.slow
def test_each_run_has_a_process_of_its_own():
    def noting_its_process(log=Path("pids").absolute()):  # noqa: B008
        with log.open("a") as file:
            print(os.getpid(), file=file)
        return Sign()

    tp.sweep(noting_its_process, seeds=2, n_timesteps=64, simplify=False, workers=1, quiet=True)
    assert len(set(Path("pids").read_text().split()) - {str(os.getpid())}) == 2
