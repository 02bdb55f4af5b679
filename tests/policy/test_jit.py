import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import treepolicy

PACKAGE = Path(treepolicy.__file__).parent

DOUBLE = """
from treepolicy.policy.jit import jit

@jit()
def double(x):
    return 2 * x
"""

ACT_BATCH = """
import numpy as np
import treepolicy.learners.tnt.kernels
from treepolicy.policy import ClassLeaves, DiscreteActions, Graph, Schema, TreePolicy, compiled

graph = Graph([[1.0]], [0.0], [[1, 2]], ClassLeaves([0, 1]))
policy = TreePolicy(graph, Schema.of_numbers("x", DiscreteActions.named("ab")))
print(policy.act_batch(np.linspace(-1, 1, 10_000)[:, None]).sum())
assert compiled._route.signatures and compiled._route.stats.cache_path is None
"""


@pytest.fixture
def import_double(tmp_path, monkeypatch):
    """Each call gives the function as a new process would find it."""
    path = tmp_path / "doubling.py"
    path.write_text(DOUBLE)

    def load():
        spec = importlib.util.spec_from_file_location("doubling", path)
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, "doubling", module)
        spec.loader.exec_module(module)
        return module.double

    return load


def test_a_function_is_compiled_only_once(import_double):
    first, second = import_double(), import_double()
    assert first(2) == second(2) == 4
    assert (len(first.stats.cache_hits), len(second.stats.cache_hits)) == (0, 1)


def test_a_cache_folder_that_stops_taking_files_is_no_error(import_double):
    double = import_double()
    folder = Path(double.stats.cache_path)
    shutil.rmtree(folder)
    folder.touch()
    assert double(2) == 4


@pytest.mark.slow
@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
@pytest.mark.parametrize("length", [0, 40])
def test_a_truncated_cache_file_is_no_error(import_double, pattern, length):
    double = import_double()
    double(2)
    (file,) = Path(double.stats.cache_path).glob(pattern)
    file.write_bytes(file.read_bytes()[:length])
    assert import_double()(2) == 4


@pytest.mark.slow
def test_a_big_batch_needs_no_cache_folder(tmp_path):
    # A file in each folder's place stops even root.
    copy, home = tmp_path / "treepolicy", tmp_path / "home"
    shutil.copytree(PACKAGE, copy, ignore=shutil.ignore_patterns("__pycache__"))
    for module in list(copy.rglob("__init__.py")):
        module.with_name("__pycache__").touch()
    home.touch()
    folders = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(home))
    env = os.environ | folders | {"PYTHONPATH": str(tmp_path)}
    run = subprocess.run([sys.executable, "-c", ACT_BATCH], env=env, capture_output=True, text=True)
    assert (run.returncode, run.stdout) == (0, "5000\n"), run.stderr


def test_no_other_module_calls_numba():
    users = [path.name for path in PACKAGE.rglob("*.py") if b"import numba" in path.read_bytes()]
    assert users == ["jit.py"]
