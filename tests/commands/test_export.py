import json
import os
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import treepolicy as tp
from tests.exporters.programs import import_source, onnx_session
from tests.exporters.specimens import SPECIMENS, ordinary_inputs
from tests.policies import cartpole_policy
from treepolicy.errors import InputError, PolicyError

SIGNATURES = {
    "dot": b"digraph",
    "svg": b"<svg",
    "png": b"\x89PNG",
    "pdf": b"%PDF",
    "tex": b"%",
    "txt": b"environment",
    "json": b"{",
    "py": b'"""',
    "c": b"//",
    "st": b"(*",
    "onnx": b"\x08",
}


@pytest.fixture
def saved():
    return cartpole_policy().save("policy.json")


def exported_module(policy, **options):
    return import_source(tp.export(policy, "out.py", **options).read_text(encoding="utf-8"))


@pytest.mark.parametrize(("extension", "signature"), SIGNATURES.items())
def test_the_extension_chooses_the_format(cli, saved, extension, signature):
    out = Path("new", f"Policy.{extension.upper()}")
    assert cli("export", saved, "-o", out) == (0, f"Wrote {out}\n", "")
    assert out.read_bytes().startswith(signature)


def test_a_named_format_wins_over_the_extension(cli, saved):
    _, out, _ = cli("export", saved, "-o", "out.h", "--format", "c", "--prefix", "cart", "--json")
    assert "cart_status cart_act(" in Path(json.loads(out)["path"]).read_text()


@pytest.mark.parametrize("extension", ["json", "txt"])
def test_text_loads_again(extension):
    policy = SPECIMENS["clip tuple"]()
    assert tp.load(tp.export(policy, f"out.{extension}")) == policy


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-o", "kept.svgz"], "There is no format 'svgz'. Did you mean 'svg'?"),
        (["-o", "kept"], "kept has no extension."),
        (["-o", "kept.svg", "--self-test"], "--self-test does not apply to svg, only to: py, c"),
        (["-o", "kept.c", "--digits", "3"], "--digits does not apply to c"),
        (["-o", "kept.svg", "--numbers", "float32"], "only to: py, c, st, onnx."),
        (["-o", "kept.st", "--fallback", "push_lef"], "Did you mean 'push_left'?"),
        (["-o", "kept.onnx", "--numbers", "float32", "--input-type", "float64"], "takes float32"),
        (["-o", "kept.c", "--prefix", "1"], "cannot begin a C name"),
        (["-o", "kept.c", "--self-test", "--env", "Acrobot-v1"], "does not fit Acrobot-v1"),
    ],
)
def test_a_mistake_is_named_and_the_old_file_kept(cli, saved, arguments, message):
    Path(arguments[1]).write_text("old")
    code, _, err = cli("export", saved, *arguments)
    assert code == 2
    assert message in err
    assert Path(arguments[1]).read_text() == "old"


@pytest.mark.parametrize("source", ["walk.py", "rules.txt"])
def test_an_export_never_replaces_what_it_is_made_from(cli, source):
    files = {"walk.py": "from tests.walk import Walk\n", "rules.txt": "left  # for now\n"}
    for name, text in files.items():
        Path(name).write_text(text)
    code, _, err = cli("export", "rules.txt", "--env", "walk.py:Walk", "-o", f"./{source}")
    assert (code, Path(source).read_text()) == (2, files[source])
    assert "would replace it" in err


@pytest.mark.slow
def test_the_python_module_plays_its_environment_and_records_its_self_test_there():
    module, env = exported_module(cartpole_policy(), self_test=True), gym.make("CartPole-v1")
    observation, steps, is_done = env.reset(seed=1)[0], 0, False
    while not is_done:
        observation, _, terminated, truncated, _ = env.step(module.act(observation))
        steps, is_done = steps + 1, terminated or truncated
    assert steps == 500
    assert module.self_test() == 0
    assert {action for _, action in module.CASES} == {0, 1}
    assert max(abs(observation[2]) for observation, _ in module.CASES) < 0.21


def test_a_self_test_needs_no_environment():
    policy = SPECIMENS["tanh"]()
    module = exported_module(policy, self_test=True)
    assert len(module.CASES) > 32
    assert module.self_test() == 0
    rows = ordinary_inputs(policy, 3)
    recorded = [observation for observation, _ in exported_module(policy, self_test=rows).CASES]
    assert all(row in recorded for row in rows.tolist())
    with pytest.raises(InputError, match="at least one observation"):
        exported_module(policy, self_test=[])
    with pytest.raises(InputError, match="must be finite"):
        exported_module(cartpole_policy(), self_test=[[np.inf, 0, 0, 0]], fallback=0)


THERMOSTAT = """
input tank from 0 to 100
output heat from 0 to 1
heat = clip(5 - 0.1 * tank, 0, 1)
"""


def test_a_disconnected_probe_gives_the_fallback_only_if_there_is_one(cli):
    Path("rules.txt").write_text(THERMOSTAT)
    assert exported_module("rules.txt").act([-127]) == [1]
    assert cli("export", "rules.txt", "-o", "safe.py", "--fallback", "0")[0] == 0
    controller = import_source(Path("safe.py").read_text()).Controller()
    assert (controller.act([-127]), controller.status) == ([0], "fallback")
    assert (controller.act([0]), controller.status) == ([1], "ok")


@pytest.mark.parametrize("fallback", [2, [-0.5], "1.5", np.nan, [0, 0], {}])
def test_the_fallback_must_be_an_action(fallback):
    with pytest.raises(InputError, match="The fallback"):
        tp.export(tp.from_rules(THERMOSTAT), "out.c", fallback=fallback)


def test_warns_of_a_fallback_that_comes_too_often():
    strays = tp.from_rules(THERMOSTAT).with_provenance(outside_bounds={"tank": (0, 103)})
    with pytest.warns(UserWarning, match="left their declared bounds: tank"):
        tp.export(strays, "out.c", fallback=0)


@pytest.mark.slow
@pytest.mark.parametrize(("out", "options"), [("out.c", {"numbers": "float32"}), ("out.st", {})])
def test_refuses_a_recorded_claim_that_float32_breaks(out, options):
    # In float32 the small addend is lost.
    rules = "input a from 0 to 1\ninput b from 0 to 1\nactions off, on\n"
    policy = tp.from_rules(rules + "if 1000000000 * a + b > 1000000000: on\nelse: off")
    broken = policy.with_provenance(requirements=("when a >= 1 and b > 0.5 then action == on",))
    assert tp.export(broken, "float64.c").exists()
    with pytest.raises(PolicyError, match="In float32"):
        tp.export(broken, out, **options)
    assert not Path(out).exists()
    kept = policy.with_provenance(requirements=("when a < 0.5 then action == off",))
    assert tp.export(kept, out, **options).exists()


def test_exports_an_estimator_once_it_is_fitted():
    from treepolicy.estimators import EMTreeClassifier

    estimator = EMTreeClassifier(max_splits=1, random_state=0)
    with pytest.raises(PolicyError, match="after calling its fit"):
        tp.export(estimator, "out.py")
    x = np.random.default_rng(0).normal(size=(60, 2))
    module = exported_module(estimator.fit(x, np.where(x.sum(axis=1) > 0, "up", "down")))
    assert [module.ACTIONS[module.act(row)] for row in x] == estimator.predict(x).tolist()


@pytest.mark.slow
def test_needs_no_program_no_utf8_locale_and_no_torch():
    SPECIMENS["awkward choices"]().save("policy.json")
    script = (
        "import sys, treepolicy as tp\n"
        "for kind in ('dot', 'svg', 'png', 'py', 'c'):\n"
        "    tp.export('policy.json', f'out.{kind}')\n"
        "assert 'torch' not in sys.modules"
    )
    bare = os.environ | {"PATH": "", "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    finished = subprocess.run([sys.executable, "-c", script], env=bare, capture_output=True)
    assert (finished.returncode, finished.stderr) == (0, b"")
    for kind in ("dot", "svg", "py", "c"):
        assert "角度 θ" in Path(f"out.{kind}").read_text(encoding="utf-8")


TANK = "input tank from 0 to 100\nactions off, on\nif tank > 58: off\nelse: on\n"


@pytest.mark.parametrize("extension", ["txt", "json", "py", "c", "st", "onnx"])
def test_every_format_proves_the_requirements_and_keeps_them(cli, extension):
    Path("rules.txt").write_text(TANK)
    Path("kept.txt").write_text(
        '"no trip": when tank > 58 then action == off\nfallback action = off'
    )
    Path("broken.txt").write_text("when tank > 50 then action == off")
    out = Path(f"out.{extension}")
    code, _, err = cli("export", "rules.txt", "-o", out, "--requirements", "broken.txt")
    assert (code, "claim is proved" in err, out.exists()) == (2, True, False)
    assert cli("export", "rules.txt", "-o", out, "--requirements", "kept.txt")[0] == 0
    assert b"no trip" in out.read_bytes()
    if extension in ("txt", "json"):
        assert tp.load(out).act([np.nan]) == 0


def test_the_flag_replaces_a_recorded_fallback():
    policy = tp.from_rules(TANK + "require return > 0\nfallback action = off")
    saved = tp.export(policy, "out.txt", fallback="on")
    assert "fallback action = off" not in saved.read_text()
    assert exported_module(saved).act([np.nan]) == 1


@pytest.mark.parametrize("extension", SIGNATURES)
def test_no_absolute_path_or_secret_leaves(extension):
    policy = tp.from_rules(TANK).with_provenance(
        env="/home/ada/plant.py:Plant",
        env_kwargs={"api_token": "hunter2", "weather": "/home/ada/weather.csv"},
        requirements=("vary weather: /home/ada/cold.csv", "vary api_token: hunter2"),
    )
    content = tp.export(policy, f"out.{extension}").read_bytes()
    assert b"/home/ada" not in content and b"hunter2" not in content


class Clock(gym.Env):
    metadata = {"feature_names": ["now", "due"], "action_names": ["wait", "go"]}
    observation_space = gym.spaces.Box(1.7e9, 1.9e9, (2,), np.float64)
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return np.full(2, 1.8e9), {}

    def step(self, action):
        return np.full(2, 1.8e9), 0.0, True, False, {}


def test_a_program_takes_the_environments_precision():
    rule = "if now - due > 10: go\nelse: wait"
    older = tp.from_rules("input now\ninput due\nactions wait, go\n" + rule)
    for policy, env in [(tp.from_rules(rule, Clock), None), (older, Clock)]:
        session = onnx_session(tp.export(policy, "out.onnx", env=env).read_bytes())
        observations = np.array([[1.8e9 + 10, 1.8e9], [1.8e9 + 11, 1.8e9]])
        assert session.run(["action"], {"observation": observations})[0].tolist() == [0, 1]
        assert "now : LREAL;" in tp.export(policy, "out.st", env=env).read_text()
    assert ": REAL;" in tp.export(cartpole_policy(), "out.st").read_text()
