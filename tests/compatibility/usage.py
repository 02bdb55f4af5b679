"""One use of every command and function, to see what each prints, writes and returns."""

import contextlib
import csv
import io
import json
import shutil
from pathlib import Path

import numpy as np
import yaml

import treepolicy as tp
from tests.compatibility.make_fixtures import DAGGER, PPO
from tests.tasks import Sign, flags
from treepolicy import estimators
from treepolicy.cli import main

V1 = Path(__file__).parents[1] / "fixtures" / "v1"
V2 = V1.with_name("v2")
POLE, HEATER = V1 / "run" / "policy.json", V1 / "policy.json"
METERED, BROKEN, CANCELLED = (f"{__file__}:{name}" for name in ("Metered", "Broken", "Cancelled"))
RULES = "if heat + price > 0:\n  buy\nelif heat > 0.9:\n  buy\nelse:\n  wait"
ESTIMATORS = [
    f"{learner}{kind}"
    for learner in ("DTSemNet", "EMTree", "TnT")
    for kind in ("Classifier", "Regressor")
]


class Metered(Sign):
    def step(self, action):
        return *super().step(action)[:4], {"energy": 1.0}


class Broken(Sign):
    def mark(self, question, action):
        raise ZeroDivisionError


class Cancelled(Sign):
    def mark(self, question, action):
        raise KeyboardInterrupt


def run(*arguments):
    """The command's exit code and what it printed."""
    with contextlib.redirect_stdout(io.StringIO()) as out:
        try:
            code = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            code = stop.code
    return code, out.getvalue()


def write_inputs():
    tp.from_rules(RULES, env=Sign).save("sign.json")
    x = np.random.default_rng(0).uniform(-1, 1, (60, 2))
    rows = [f"{a},{b},{'buy' if a > 0 else 'wait'},{a + b}" for a, b in x]
    Path("log.csv").write_text("\n".join(["heat,price,choice,amount", *rows]))
    Path("claims.txt").write_text("when heat > 0.5 then action == buy\n")
    inputs = "input x\ninput y\ninput z\nactions wait, buy\n"
    Path("unbounded.txt").write_text(inputs + "if x + y + z > 0: buy\nelse: wait\n")
    return x


def commands():
    """By name, each to be run with --json after `write_inputs`."""
    env = ["--env", METERED]
    episodes = ["sign.json", *env, "--episodes", 3, "-q"]
    measured = [*episodes, "--metric", "energy:sum"]
    briefly = {"simplification.n_timesteps": 500}
    distilling = {f"distillation.{key}": value for key, value in DAGGER.items()} | briefly
    learn = ["train", *env, "-q"]
    fit = ["fit", "log.csv", "--features", "heat", "price", "--max-splits", 1, "-o", "fit.json"]
    sweep = ["sweep", "--seeds", 1, "--workers", 1, "-q", "--teacher", "sign.json"]
    sweep += ["--policy", "viper", "--grid", "rounds:1", *flags({"steps_per_round": 100} | briefly)]
    simplify = ["simplify", "sign.json", *env, "-n", 3_000, "--workers", 1, "-q"]
    report = ["report", *measured, "--baseline", "random", "--claims", "claims.txt"]
    hard = ["--when", "x + y > 1 and x - y > 1 or x + z > 1 and x - z > 1.5", "--then", "x > 0.9"]
    return {
        "train": [*learn, "--depth", 1, *flags(PPO | briefly), "-o", "tree"],
        "train em": [*learn, "--policy", "em", *flags(PPO | distilling), "-o", "distilled"],
        "train mlp": [*learn, "--policy", "mlp", *flags(PPO), "-o", "mlp"],
        "train interrupted": ["train", "--env", CANCELLED, *flags(PPO), "-q"],
        "evaluate": ["evaluate", *measured, "-o", "measured.json"],
        "evaluate several": ["evaluate", "random", *measured],
        "show": ["show", POLE],
        "show a missing file": ["show", "missing.json"],
        "show with an unknown flag": ["show", POLE, "--no-such-flag"],
        "export": ["export", POLE, "-o", "policy.py"],
        "simplify": [*simplify, "--frontier", "-o", "simple.json"],
        "explain": ["explain", HEATER, "--obs", 10, 0, 2],
        "check proved": ["check", "sign.json", "--when", "heat > 0.95", "--then", "action == buy"],
        "check vacuous": ["check", "sign.json", "--when", "heat > 2", "--then", "action == buy"],
        "check refuted": ["check", "sign.json", "--then", "action == buy"],
        "check undecided": ["check", "unbounded.txt", *hard, "--budget", 1],
        "replay": ["replay", *episodes, "--worst", "--no-render", "-o", "replay.html"],
        "report": [*report, "-o", "report.html"],
        "fit classes": [*fit, "--target", "choice"],
        "fit numbers": [*fit, "--target", "amount"],
        "sweep with a failed run": [*sweep, *env, BROKEN, "-o", "sweep"],
        "sweep": [*sweep, *env, "-o", "sweep"],
        "list": ["list"],
    }


def outputs():
    """The exit codes, the keys that --json prints, and the files written with their keys."""
    write_inputs()
    codes, printed, written = {}, {}, {}
    for name, arguments in commands().items():
        codes[name], out = run(*arguments, "--json")
        if out and "failed" not in name:
            printed |= keys(json.loads(out), name)
    (sweeps_run,) = Path("sweep", "Metered").rglob("seed_0")
    folders = {name: Path(name) for name in ("tree", "distilled", "distilled/teacher", "mlp")}
    for name, folder in (folders | {"sweep": Path("sweep"), "sweep/RUN": sweeps_run}).items():
        files = sorted(file for file in folder.glob("[!.]*") if file.is_file())
        written[name] = [file.name for file in files]
        for file in files:
            if name != "sweep/RUN" or file.name == "sweep.json":
                written |= keys(content(file), f"{name}/{file.name}")
    written |= keys(content(Path("measured.json")), "measured.json")
    return {"exit codes": codes, "json": printed, "files": written}


def content(file):
    if file.suffix == ".csv":
        return dict.fromkeys(next(csv.reader(file.read_text().splitlines())))
    if file.name in ("policy.json", "unsimplified.json"):
        # The other keys depend on what was learned. measured.json has them all.
        return {"provenance": json.loads(file.read_text())["provenance"]}
    read = {".json": json.loads, ".yaml": yaml.safe_load}.get(file.suffix)
    return read and read(file.read_text())


def keys(value, place):
    """The keys at each place in a document. A list has those of all its items."""
    found = {}
    if isinstance(value, dict) and value:
        found[place] = list(value)
        for key, item in value.items():
            found |= keys(item, f"{place} > {key}")
    elif isinstance(value, list):
        for item in value:
            for inner, names in keys(item, place).items():
                found[inner] = list(dict.fromkeys(found.get(inner, []) + names))
    return found


def results():
    """What the functions return. Each is given the keywords that its signature hides in `**`."""
    x = write_inputs()
    options = {"env_kwargs": {}, "max_episode_steps": None, "gym_packages": (), "describe": None}
    on_sign = {"env": Sign, **options}
    played = {"episodes": 3, "quiet": True, **on_sign}
    policy = tp.from_rules(RULES, **on_sign)
    explanation = tp.explain(HEATER, [10, 0, 2], **options)
    verdicts = tp.check(policy, then="action == buy", **on_sign)
    (verdict,) = verdicts
    simplified = tp.simplify(
        policy, n_timesteps=3_000, frontier=True, workers=1, quiet=True, **on_sign
    )
    measured, out = tp.load(POLE, **options), Path("run").absolute()
    found = {
        "policy": policy,
        "policy.provenance": measured.provenance,
        "policy.provenance.result": measured.provenance.result,
        "train()": tp.train(hyperparams=PPO, simplify=False, out=out, quiet=True, **on_sign),
        "evaluate()": tp.evaluate(policy, **played),
        "evaluate([...])": tp.evaluate([policy, "random"], **played),
        "show()": tp.show(policy, **on_sign),
        "simplify()": simplified,
        "explain()": explanation,
        "explain().steps[0]": explanation.steps[0],
        "explain().outputs[0]": explanation.outputs[0],
        "explain().outputs[0].terms[0]": explanation.outputs[0].terms[0],
        "check()": verdicts,
        "check()[0]": verdict,
        "check()[0].counterexample": verdict.counterexample,
        "replay()": tp.replay(policy, render=False, **played),
        "report()": tp.report(policy, **played),
        "fit()": tp.fit("log.csv", "choice", ignore="amount", max_splits=1, **on_sign),
        "catalog()": tp.catalog(),
    }
    assert tp.export(policy, "sign.txt", **on_sign) == Path("sign.txt")
    for name in ESTIMATORS:
        y = x[:, 0] > 0 if name.endswith("Classifier") else x.sum(axis=1)
        found[f"{name}().fit()"] = getattr(estimators, name)(depth=1).fit(x, y)
    return found | {"sweep()": finished_sweep()}


def finished_sweep():
    """Its one run is finished, so this only reads it and writes the report."""
    out = shutil.copytree(V1 / "sweep", "old_sweep")
    return tp.sweep(file=V1 / "sweep.yaml", seeds=1, out=out, quiet=True)
