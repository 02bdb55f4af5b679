"""No command replaces a file that it reads, except where that is its job."""

import subprocess
import sys
from pathlib import Path

import pytest

import treepolicy as tp
from tests.policies import cartpole_policy

ENV = "import gymnasium\ndef make():\n    return gymnasium.make('CartPole-v1')\n"


@pytest.fixture(autouse=True)
def files():
    cartpole_policy().save("run/policy.json")
    Path("log.json").write_text("x,a\n" + "1,up\n2,down\n" * 5)
    Path("names.json").write_text("{}")
    Path("claims.html").write_text("when pole_angle > 9 then action == push_right")
    Path("room.py").write_text(ENV)
    Path("link.c").symlink_to("run/policy.json")


@pytest.mark.parametrize(
    "command",
    [
        "export run --format c -o run/policy.json",
        "export run -o link.c",
        "export run --env room.py:make -o room.py",
        "export run --describe names.json -o names.json",
        "fit log.json --target a -o log.json",
        "fit log.json --target a --env CartPole-v1 --describe names.json -o names.json",
        "simplify run --describe names.json -o names.json",
        "evaluate run --describe names.json -o names.json",
        "report run --claims claims.html -o claims.html",
    ],
)
def test_an_input_is_refused_as_the_output(command, cli):
    out = Path(command.split()[-1])
    before = out.read_bytes()
    code, _, error = cli(*command.split())
    assert (code, out.read_bytes()) == (2, before)
    assert "would replace it" in error


def test_a_frontier_does_not_replace_the_policy_that_it_starts_from():
    cartpole_policy().save(start := "small-frontier/1-splits-2-terms.json")
    with pytest.raises(tp.TreePolicyError, match="would replace"):
        tp.simplify(start, "small.json", frontier=True, n_timesteps=1, test=False, workers=1)


@pytest.mark.slow
def test_evaluate_and_simplify_update_a_policy_in_place():
    tp.evaluate("run", episodes=2, out="run/policy.json")
    assert tp.load("run").provenance.result.episodes == 2
    result = tp.simplify("run", "run/policy.json", n_timesteps=1, test=False, workers=1)
    assert tp.load("run") == result.policy


@pytest.mark.slow
@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("arguments", [["show", "run"], ["list", "--json"]])
def test_printing_to_a_full_disk_is_one_message(arguments):
    with Path("/dev/full").open("w") as full:
        command = [sys.executable, "-m", "treepolicy", *arguments]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "No space left" in done.stderr
