import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import treepolicy as tp
from tests.exporters.specimens import chain
from tests.policies import random_graph, random_policy
from tests.views.plants import Dial, gated_policy, room_policy
from tests.walk import awkward_policy
from treepolicy.exporters.latex import to_latex
from treepolicy.language.literals import UNIX_TIME


def as_python(latex):
    """Each named equation as a Python expression."""
    body = latex.split("{align*}")[1].removesuffix("\\end").replace("\\\\\n  &\\qquad", "")
    body = re.sub(r"\\text\{([^}]*)\}", lambda text: text[1].replace("\\_", "_"), body)
    body = re.sub(r"\\cdot 10\^\{(.*?)\}", r"e\1", re.sub(r"_\{(\d+)\}", r"\1", body))
    body = re.sub(r"\\\\\n  (.*?) &", r"else \1", body.replace("\\,", "*").replace("else if", "if"))
    body = re.sub(r"\\begin\{cases\}\n|otherwise\n\\end\{cases\}|&", "", body)
    return dict(map(str.strip, line.split("=")) for line in body.split("\\\\\n"))


@pytest.mark.parametrize("shared", [False, True])
def test_the_equations_decide_as_the_policy_does(shared):
    rng = np.random.default_rng(0)
    policy = random_policy(rng, 9, shared=shared)
    equations, names = as_python(to_latex(policy, digits=17)), policy.schema.actions.places
    for x in rng.normal(size=(30, 4)):
        values = dict(zip(policy.schema.column_names, x, strict=True)) | names
        for name, expression in reversed(equations.items()):
            values[name] = eval(expression, values)
        assert values["action"] == policy.act(x)


def test_a_shared_node_is_written_once():
    assert len(to_latex(chain(30, shared=True))) < 10_000


def test_the_requirements_go_with_the_rules():
    assert r"when warmth \textless{} 1 then heater == on" in to_latex(room_policy())


@pytest.mark.parametrize("second", ["", ", v = 0"])
def test_comments_stay_as_comments_and_change_no_equation(second):
    rules = f"""
input x
output u
{second and "output v"}
signal rise = change(x)  # Per step }}
# Trips at 100%
# of the range.
if rise > 1:
    u = 0{second}  # Shut.
else:
    u = x{second}
"""
    latex = to_latex(tp.from_rules(rules))
    assert re.findall("% (.*)", latex)[1:] == [
        "Per step }",
        "Trips at 100%",
        "of the range.",
        "Shut.",
    ]
    plain = to_latex(tp.from_rules(re.sub("#.*", "", rules)))
    assert re.sub("%.*", "", latex).split() == re.sub("%.*", "", plain).split()


def test_a_sum_has_its_output_rule_and_a_constant_its_value():
    policy = tp.from_rules("if a > 0: u = 20 * tanh(1e-7 * b)\nelse: u = 20 * tanh(0.5)", Dial)
    latex = to_latex(policy)
    assert r"20\tanh\bigl(1\cdot 10^{-7}\,\text{b}\bigr)" in latex and "9.242 &" in latex
    whole = tp.from_rules("u = 2 * a", Dial, env_kwargs={"dtype": "int64"})
    assert r"\operatorname{round}(" in to_latex(whole)


def test_a_threshold_on_a_timestamp_is_a_date_as_in_the_picture():
    policy = tp.from_rules(f'input at in "{UNIX_TIME}"\nactions a, b\nif at > 86400: a\nelse: b')
    assert r"\text{at} > \text{1970-{}01-{}02 00:00:00 UTC}" in to_latex(policy)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="there is no pdflatex on the PATH")
def test_it_compiles_whatever_the_names():
    graph = random_graph(np.random.default_rng(0), 4, 9, 2, linear=True)
    names = {"features": ["50% $x^2_i$ #1 ~", "\\input{x} -- [a]"], "actions": ["}{"]}
    named = tp.load(tp.from_rules("u = a + b", Dial).with_fallback([0]), describe=names)
    policies = awkward_policy(graph, True), room_policy(), gated_policy(), named
    body = "".join(map(to_latex, policies)).replace("角度 θ", "angle")  # That needs another engine.
    preamble = r"\documentclass{article}\usepackage{amsmath}\begin{document}"
    Path("rules.tex").write_text(f"{preamble}\n{body}\\end{{document}}", encoding="utf-8")
    done = subprocess.run(["pdflatex", "-halt-on-error", "rules"], input=b"", capture_output=True)
    assert done.returncode == 0, done.stdout[-600:]
