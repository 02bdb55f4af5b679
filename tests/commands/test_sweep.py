import csv
import itertools
import json
import os
import threading
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import mannwhitneyu
from sklearn.tree import DecisionTreeClassifier

import treepolicy as tp
from tests.tasks import QUICK, SIGN, Sign
from tests.walk import Walk
from treepolicy.documents import format_yaml
from treepolicy.environments.environment import Environment
from treepolicy.files import write_file
from treepolicy.training import recipes
from treepolicy.training.sweeps import running
from treepolicy.training.sweeps.aggregation import aggregate, summarise
from treepolicy.training.sweeps.plan import plan_runs, teachers_for
from treepolicy.training.sweeps.summary import to_csv, write_report
from treepolicy.training.sweeps.tables import summary_tables, to_latex, to_markdown
from treepolicy.views.sweeps import plot_return_against_size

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
    spent = result.runs["env_steps"] + result.runs["validation_steps"]
    assert result.table["total_steps"].tolist() == spent.tolist()


def runs_of(name, returns, variant="tnt", **more):
    columns = {
        "env": name,
        "method": variant,
        "variant": variant,
        "mean_return": returns,
        "error": None,
    }
    return pd.DataFrame(columns | {"seed": range(len(returns))} | more)


def written(runs, form=to_markdown):
    return form(summary_tables(summarise(runs), aggregate(runs, lambda env: 0.0)))


@pytest.mark.slow
def test_the_statistics_over_seeds():
    (row,) = summarise(runs_of("a", [0, 10, 20, 30, 40, 50, 60, 1000])).to_dict("records")
    assert (row["mean"], row["iqm"], row["worst"]) == (151.25, 35, 0)
    assert row["mean_low"] < 151.25 < row["mean_high"] and row["iqm_low"] < 35 < row["iqm_high"]


def test_users_text_stays_text():
    runs = runs_of('=cmd|"a,b"', [-1.0], r"[x] a_b--50% \input{$&#~^}")
    (row,) = csv.DictReader(to_csv(summarise(runs)).splitlines())
    assert (row["env"], row["mean"]) == ('\'=cmd|"a,b"', "-1")
    assert '| =cmd\\|"a,b" |' in written(runs)
    assert (
        r'=cmd\textbar{}"a,b" & {[}x{]} a\_b-{}-50\% \textbackslash{}input\{\$\&\#'
        r"\textasciitilde{}\textasciicircum{}\} & 1 & $-$1.00 &"
    ) in written(runs, to_latex)


@pytest.fixture(scope="module")
def two_tasks():
    """Random actions earn 0 on `big` and -2 on `small`."""
    tree = {"n_splits": 1, "n_terms": [2, 3, 3], "env_steps": 5_469, "total_steps": 190_000}
    network = {"n_parameters": 4_610, "env_steps": 8_000, "total_steps": 9_000}
    return pd.concat(
        [
            runs_of("big", [400, 500, 600], **tree),
            runs_of("big", [100, 400, 550], "mlp", **network),
            runs_of("small", [-1.5, -1.0, -0.5], **tree),
            runs_of("small", [-1.0, 0.0, 1.0], "mlp", **network),
        ],
        ignore_index=True,
    )


@pytest.mark.slow
def test_the_table_has_one_precision_both_kinds_of_steps_and_its_caveat(two_tasks):
    text = written(two_tasks)
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in text.splitlines()[:6]]
    columns = {heading: cells for heading, _, *cells in zip(*rows, strict=True)}
    assert columns["mean [95%]"][::2] == ["500.00 [400.00, 600.00]", "-1.00 [-1.50, -0.50]"]
    assert (columns["terms"][:2], columns["parameters"][:2]) == (["2.7", ""], ["", "4,610"])
    assert (columns["steps"][0], columns["all steps"][0]) == ("5,469", "190,000")
    assert "only their range" in text
    assert "only their range" not in written(runs_of("a", [1, 2, 3, 4]))


def test_environments_are_pooled_on_normalised_returns(two_tasks):
    found = aggregate(two_tasks, {"big": 0.0, "small": -2.0}.get)
    assert found.scales.to_numpy().tolist() == [["big", 0, 500], ["small", -2, 0]]
    # The tree scores 0.8, 1, 1.2 and 0.25, 0.5, 0.75.
    tree = found.scores.iloc[0]
    assert (tree["mean"], tree["iqm"]) == pytest.approx((0.75, (0.5 + 0.75 + 0.8 + 1) / 4))
    means = [
        (sum(big) + sum(small)) / 6
        for big in itertools.product([0.8, 1, 1.2], repeat=3)
        for small in itertools.product([0.25, 0.5, 0.75], repeat=3)
    ]
    exact = np.percentile(means, [2.5, 97.5])
    assert (tree["mean_low"], tree["mean_high"]) == pytest.approx(exact, abs=0.02)

    (pair,) = found.improvement.to_dict("records")
    groups = [
        [r["mean_return"] for _, r in rows.groupby("variant")]
        for _, rows in two_tasks.groupby("env")
    ]
    wins = np.mean([mannwhitneyu(mlp, tree).statistic / 9 for mlp, tree in groups])
    assert (pair["variant"], pair["over"], pair["probability"]) == (
        "mlp",
        "tnt",
        pytest.approx(wins),
    )
    assert pair["probability_low"] < wins < pair["probability_high"]


def test_what_cannot_be_pooled_is_named(two_tasks):
    runs = pd.concat([two_tasks, runs_of("big", [900.0], "em")], ignore_index=True)
    found = aggregate(runs, {"big": 0.0, "small": 5.0}.get)
    assert found.notes == (
        "em is left out: it has no finished run on small.",
        "small has no normalised returns: nothing beat random actions.",
    )
    assert found.scores["mean"].tolist() == pytest.approx([1, 0.7])


@pytest.mark.slow
def test_the_report_is_written_from_the_runs(two_tasks):
    runs = two_tasks.assign(folder=[f"run_{number}" for number in range(len(two_tasks))])
    for run in runs.itertuples():
        write_file(f"{run.folder}/curve.csv", f"env_steps,validation_return\n0,0\n9,{run.seed}\n")
    tasks = [Environment(Walk, name) for name in ("big", "small")]
    jobs = tp.sweep.request(tasks, "grow").variants()
    result = write_report(Path(), jobs, runs)
    assert result.to_dict()["scales"][0]["random"] == tp.evaluate("random", Walk, quiet=True).mean
    for name in ("learning_curves", "return_against_size", "aggregate"):
        assert Path(f"{name}.pdf").read_bytes().startswith(b"%PDF")
    assert Path("summary.tex").read_text().count(r"\begin{tabular}") == 3

    write_report(Path(), jobs, runs[:1])
    assert not [*Path().glob("aggregate.*"), *Path().glob("improvement.*")]


@pytest.mark.slow
def test_the_mlp_has_its_interval_and_size_and_the_legend_covers_no_data(two_tasks):
    figure = plot_return_against_size(two_tasks, summarise(two_tasks))
    figure.draw_without_rendering()
    big, (legend,) = figure.axes[0], figure.legends
    band = big.patches[0].get_window_extent().transformed(big.transData.inverted())
    assert (band.y0, band.y1) == pytest.approx((100, 550))
    assert big.get_title("right") == "MLP: 4,610 parameters"
    assert "MLP: 95% interval" in [text.get_text() for text in legend.get_texts()]
    assert not any(legend.get_window_extent().overlaps(a.get_tightbbox()) for a in figure.axes)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--grid", "gama:0.9,0.99"], "Did you mean 'gamma'"),
        (["--grid", "policy:em,tnt"], "'policy' is an option of the sweep"),
        (["--grid", "teacher:a,b"], "'teacher' is an option of the sweep"),
        (["--grid", "device:cpu,cuda"], "'device' is an option of the sweep"),
        (["--require", "always heat < 9", "--grid", "require:[always price < 9]"], "would replace"),
        (["--policy", "dtsemnet", "tmt"], "tnt"),
        (["--seeds", "-1"], "seeds"),
        (["--seeds", "100001"], "100,001 runs"),
        (["--workers", "0"], "--workers"),
        (["--teacher", "missing.zip"], "missing.zip"),
        (["--teacher", "a", "b"], "one for each of the 1"),
        (["--require", "always warmth > 3"], "warmth"),
        (["--policy", "mlp", "--max-terms", "3"], "MLP"),
        (["--max-terms", "3", "--no-simplify"], "--no-simplify"),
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


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("sedes: 2", "Did you mean 'seeds'"),
        ("depth: [two]", "depth"),
        ("hyperparams: 3", "hyperparams"),
        ("vary: [start: 1]", "vary"),
        ("teacher: {Other: a.zip}", "Name one for each"),
        ("seeds: []", "no runs"),
    ],
)
def test_a_mistake_in_a_sweep_file_is_named(line, cause):
    Path("plan.yaml").write_text(line)
    with pytest.raises(tp.TreePolicyError, match=cause):
        tp.sweep(SIGN, file="plan.yaml")


@pytest.mark.parametrize(
    ("is_single", "asked", "used"), [(False, None, None), (True, None, 1), (True, 2, 2)]
)
def test_runs_on_a_single_simulator_take_turns_by_default(is_single, asked, used, monkeypatch):
    def executor(workers, *_, **__):
        raise StopIteration(workers)

    class Rig(Sign):
        def __init__(self):
            super().__init__()
            self.metadata["single_instance"] = is_single

    monkeypatch.setattr(running, "Executor", executor)
    with pytest.raises(StopIteration) as started:
        tp.sweep(Rig, "grow", workers=asked, quiet=True)
    assert started.value.value == used


def test_a_sweep_takes_every_option_of_train():
    options = [set(verb.request().values()) for verb in (tp.train, tp.sweep)]
    assert options[0] - options[1] == {"seed", "resume"}


def test_each_method_gets_the_sizes_that_it_has_and_says_if_the_search_follows():
    policies = ["tnt", "viper", "grow", "mlp", DecisionTreeClassifier(max_depth=2)]
    variants = tp.sweep.request(SIGN, policies, max_splits=3).variants()
    assert [one.label for one in variants] == [
        *("tnt+search max_splits=3", "viper max_splits=3", "grow", "mlp"),
        "DecisionTreeClassifier(max_depth=2)+search",
    ]
    *trees, mlp = tp.sweep.request(SIGN, ["tnt", "mlp"], max_terms=[5, 9]).variants()
    assert [one.recipe["simplification"]["max_terms"] for one in trees] == [5, 9]
    assert {one.series for one in trees} == {"tnt+search"} and "simplification" not in mlp.recipe


def test_a_grid_over_descriptions_gives_each_its_own_runs():
    descriptions = [{"exclude": ["heat"]}, {"exclude": ["price"]}]
    variants = tp.sweep.request(SIGN, "grow", grid={"describe": descriptions}).variants()
    jobs = plan_runs(variants, [0], Path("out"))
    assert [job.variant.request.describe for job in jobs] == descriptions


def test_the_baseline_plays_the_task_that_the_trees_recipe_sets():
    zoo = {"env_wrapper": {"RepeatAction": {"num_repeats": 2}}, "frame_stack": 2, "gamma": 0.5}
    tree, mlp = tp.sweep.request(SIGN, config=zoo, baseline=True).variants()
    assert mlp.task.environment.provenance() == tree.task.environment.provenance()
    assert mlp.recipe["hyperparams"].get("gamma") != 0.5


def test_null_in_a_grid_switches_the_recipes_frames_off():
    asked = {"config": {"frame_stack": 2}, "grid": {"frame_stack": [None, 3]}}
    variants = tp.sweep.request(SIGN, "grow", **asked).variants()
    assert [one.task.environment.frame_stack for one in variants] == [None, 3]


def test_variants_that_only_a_withheld_folder_tells_apart_are_not_pooled():
    def plant(weather=None):
        return Sign()

    grid = {"env_kwargs": [{"weather": "/oslo/2020.csv"}, {"weather": "/rome/2020.csv"}]}
    with pytest.raises(tp.TreePolicyError, match="Two variants are called"):
        tp.sweep(plant, "grow", grid=grid, n_timesteps=100, seeds=1, quiet=True)


@pytest.mark.slow
def test_scenarios_alone_leave_nothing_undecided():
    brief = {"n_timesteps": 300, "seeds": 1, "test_episodes": 2, "workers": 1, "quiet": True}
    result = tp.sweep(SIGN, "grow", vary="sensor heat bias: 0, 0.1", **brief)
    run = tp.train(resume=result.path / result.runs["folder"][0])
    assert (run.exit_code, result.exit_code) == (0, 0) and "met requirements" not in str(result)


def test_numpy_arrays_are_lists():
    request = tp.sweep.request(SIGN, "grow", seeds=np.arange(3, 5), max_terms=np.arange(1, 3))
    assert request.listed_seeds() == [3, 4]
    assert [one.label for one in request.variants()] == ["grow max_terms=1", "grow max_terms=2"]


@pytest.mark.slow
def test_a_grid_ranks_a_run_that_an_earlier_sweep_finished():
    brief = {"n_timesteps": 300, "seeds": 1, "test_episodes": 2, "workers": 1, "quiet": True}
    plain = tp.sweep(SIGN, "grow", hyperparams={"simplification.tolerance": 0.1}, **brief)
    ranked = tp.sweep(SIGN, "grow", grid={"simplification.tolerance": [0.1]}, **brief)
    assert ranked.runs["validation_return"].notna().all() and ranked.recipes["Sign"].exists()
    assert ranked.runs[["folder", "cpu_seconds"]].equals(plain.runs[["folder", "cpu_seconds"]])


def test_an_option_that_suits_none_of_the_methods_is_not_dropped():
    variants = tp.sweep.request(SIGN, "grow", max_splits=[1, 3]).variants()
    assert [one.recipe["simplification"]["max_splits"] for one in variants] == [1, 3]
    with pytest.raises(tp.TreePolicyError, match="no --teacher"):
        tp.sweep(SIGN, "grow", teacher="CartPole-v1")


def test_a_sweep_keeps_the_defaults_that_it_began_with(monkeypatch):
    def job(**settings):
        return plan_runs(tp.sweep.request(SIGN, **settings).variants(), [0], Path("out"))[0]

    first, packaged = job(), recipes._packaged
    monkeypatch.setattr(recipes, "_packaged", lambda *name: packaged(*name) | {"gamma": 0.5})
    assert (job().folder, job().variant.request.config) == (first.folder, first.variant.recipe)
    other = job(test_episodes=7)
    assert other.folder != first.folder and other.variant.recipe["hyperparams"]["gamma"] == 0.5


def test_each_environment_finds_its_latest_agent_in_an_rl_zoo_folder():
    for name in ("ppo/A-v1_1", "ppo/A-v1_10", "ppo/A-v1_9", "ppo/AB-v1_11", "sac/B-v2_1"):
        write_file(f"logs/{name}/model.zip", "")
    expected = [Path("logs/ppo/A-v1_10"), Path("logs/sac/B-v2_1")]
    assert teachers_for(["A-v1", "B-v3"], "logs") == expected
    assert teachers_for(["A-v1", "B-v3"], {"B-v3": "logs/sac", "A-v1": expected[0]}) == expected
    with pytest.raises(tp.TreePolicyError, match="no agent for C-v0"):
        teachers_for(["C-v0"], "logs")
    write_file("logs/dqn/A-v1_1/model.zip", "")
    with pytest.raises(tp.TreePolicyError, match="Name one"):
        teachers_for(["A-v1"], "logs")


@pytest.mark.slow
def test_the_table_of_a_distillation_under_requirements():
    tp.from_rules("if heat + price > 0:\n  buy\nelse:\n  wait", env=Sign).save("teacher.json")
    Path("needs.txt").write_text("when heat > 0.9 then action == buy\nrequire mean return >= 9")
    result = tp.sweep(
        SIGN,
        DecisionTreeClassifier(max_depth=2),
        teacher="teacher.json",
        seeds=1,
        requirements="needs.txt",
        grid={"rounds": [1], "steps_per_round": [200]},
        simplify=False,
        test_episodes=10,
        quiet=True,
    )
    (run,), (policy,) = result.runs.to_dict("records"), policies(result)
    assert len(policy.provenance.requirements) == 2 and tp.check(policy).status == "proved"
    assert (run["requirements_met"], result.exit_code) == (False, 1)
    assert run["total_steps"] == run["env_steps"] + run["validation_steps"] > run["env_steps"]
    assert f"| {100 * run['teacher_agreement']:.1f} " in str(result) and "teacher" in str(result)
