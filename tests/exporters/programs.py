"""Runs exported programs as their users would."""

import ctypes
import itertools
import platform
import shutil
import subprocess
import types
from pathlib import Path

import numpy as np
import pytest

from treepolicy.exporters.code import to_c, to_onnx, to_python

STRICT = ("-std=c99", "-Wall", "-Wextra", "-pedantic", "-Wshadow", "-Wconversion", "-Werror")
# The compiler fuses wherever it may, with whatever this processor has.
FUSING = (
    "-O2",
    "-ffp-contract=fast",
    *(["-march=native"] if platform.machine() == "x86_64" else []),
)

_library_numbers = itertools.count()


def import_source(source):
    module = types.ModuleType("exported")
    exec(compile(source, "exported.py", "exec"), vars(module))
    return module


def run_python(policy, inputs):
    act = import_source(to_python(policy)).act
    return np.array([act(policy.schema.unflatten(row)) for row in inputs])


def cc(*arguments):
    if not shutil.which("cc"):
        pytest.skip("There is no C compiler.")
    return subprocess.run(["cc", *STRICT, *arguments], capture_output=True, text=True)


def build(source, out, *flags):
    Path("policy.c").write_text(source, encoding="utf-8")
    compiled = cc(*flags, "policy.c", "-o", out, "-lm")
    assert (compiled.returncode, compiled.stderr) == (0, ""), compiled.stderr
    return Path(out).resolve()


def load_c(source):
    return ctypes.CDLL(build(source, f"{next(_library_numbers)}.so", "-shared", "-fPIC", *FUSING))


def run_c(policy, inputs, source=None):
    """Each row's status, and its action: 77 where nothing was written."""
    act, actions = load_c(source or to_c(policy)).policy_act, policy.schema.actions
    if actions.kind == "discrete":
        shape, dtype = (), np.longlong if max(actions.values) > 2**15 else np.intc
    else:
        shape = (len(actions.names),) if actions.shape is None else actions.shape
        dtype = actions.dtype
    results = np.full((len(inputs), 1, *shape), 77, dtype)
    rows = np.ascontiguousarray(inputs, np.float64)
    statuses = [act(row.ctypes, result.ctypes) for row, result in zip(rows, results, strict=True)]
    return np.array(statuses), results[:, 0]


def onnx_session(model):
    onnxruntime = pytest.importorskip("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def run_onnx(policy, inputs):
    """Each row's action and whether it is valid, from a model of the inputs' own type."""
    pytest.importorskip("onnx")
    session = onnx_session(to_onnx(policy, input_type=inputs.dtype.name))
    feed, start = {}, 0
    for declared in session.get_inputs():
        shape = declared.shape[1:]
        end = start + int(np.prod(shape))
        feed[declared.name], start = inputs[:, start:end].reshape(len(inputs), *shape), end
    return session.run(["action", "valid"], feed)
