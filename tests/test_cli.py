import json
import subprocess
import sys

import pytest

import treepolicy as tp
from tests.policies import cartpole_policy
from treepolicy.cli import COMMANDS

READING = """
import sys
from treepolicy.cli import main

assert main(["show", "p.json"]) == 0
assert not {"gymnasium", "matplotlib", "numba", "pandas", "scipy"} & sys.modules.keys()
for command in (["list"], ["evaluate", "p.json", "--episodes", "2"]):
    assert main(command) == 0
for suffix in ("dot", "svg", "png", "txt", "py", "c"):
    assert main(["export", "p.json", "-o", f"p.{suffix}"]) == 0
assert "torch" not in sys.modules
"""


@pytest.mark.slow
def test_reading_a_policy_needs_neither_torch_nor_a_system_graphviz():
    cartpole_policy().save("p.json")
    done = subprocess.run([sys.executable, "-c", READING], env={"PATH": ""}, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help_and_a_function(command, cli, capsys):
    with pytest.raises(SystemExit, match="0"):
        cli(command, "--help")
    assert f"treepolicy {command}" in capsys.readouterr().out
    assert callable(getattr(tp, "catalog" if command == "list" else command))


def test_list_names_agents_recipes_and_environments(cli):
    listed = json.loads(cli("list", "--json")[1])
    assert listed["agents"]["CartPole-v1"]["n_splits"] == 1
    assert "LunarLander-v3" in listed["recipes"]["dtsemnet"]
    assert "Hopper-v5" in listed["environments"]


def test_a_policy_for_another_environment_is_refused(cli):
    cartpole_policy().save("p.json")
    code, _, err = cli("evaluate", "p.json", "--env", "Acrobot-v1")
    assert code == 2 and "reads 4 features, but Acrobot-v1 gives 6" in err
