import html
import json
import re
import shlex
from pathlib import Path

import pytest

import treepolicy as tp
from tests.policies import cartpole_policy
from tests.walk import WALK, homing_policy
from treepolicy.environments.loading import load_task
from treepolicy.graph import ClassLeaves, Graph, TreePolicy


def section(page, name):
    """The words of one section."""
    markup = re.search(f'<section class="card" id="{name}">(.*?)</section>', page, re.S)[1]
    return html.unescape(re.sub("<[^>]*>", "", markup))


@pytest.mark.slow
def test_the_commands_on_the_page_make_the_same_page(cli):
    homing_policy().save("my policy.json")
    Path("claims.txt").write_text(
        "when position > 1 then action is left\nwhen position < 1 then action is right\n"
    )
    page = tp.report(
        "my policy.json",
        env=WALK,
        env_kwargs={"length": 3},
        baselines="constant:left",
        claims="claims.txt",
        metrics=["position:max"],
        episodes=5,
        seed=10,
    )
    # In three steps, homing earns -2, -1, -2, -3 and -6, and going left -6, -3, -2, -3 and -6.
    assert "+1.2 [" in section(page.html, "results")
    assert "position:max" in section(page.html, "results")
    assert ">1 of 2<" in page.html
    claims = " ".join(section(page.html, "claims").split())
    assert "when position > 1 then action is left Proved" in claims
    assert "when position < 1 then action is right Counterexample: position=0." in claims

    commands = re.findall("treepolicy (.*)", section(page.html, "reproduce"))
    evaluated, replayed, reported = (cli(*shlex.split(command)) for command in commands)
    assert "+1.2 [" in evaluated[1]
    assert "seed 14, return -6" in replayed[1]
    assert reported[0] == 0
    assert Path("report.html").read_text(encoding="utf-8") == page.html


@pytest.mark.slow
def test_the_page_and_its_json_say_where_and_how_the_policy_played(cli):
    cartpole_policy().save("policy.json")
    Path("claims.txt").write_text("always action is push_left")
    setting = ("--env-kwargs", "sutton_barto_reward:true", "--max-episode-steps", 5)
    flags = ("--episodes", 1, "--claims", "claims.txt", "--json")
    code, out, _ = cli("report", "policy.json", "-o", "r.html", *setting, *flags)
    facts = json.loads(out)
    assert (code, facts["path"], facts["check"]["status"]) == (0, "r.html", "counterexample")
    assert facts["policies"][0]["returns"] == [0]
    page = Path("r.html").read_text(encoding="utf-8")
    played = 'Played on CartPole-v1 with {"sutton_barto_reward": true} for at most 5 steps.'
    assert played in section(page, "results")
    assert "Made onCartPole-v1\n" in section(page, "provenance")


def test_one_leaf_one_feature_and_one_episode_still_make_both_pages():
    schema = load_task("FrozenLake-v1").schema.undecoded
    graph = Graph([[0] * 16], [1], [[1, 2]], ClassLeaves([1, 1]))
    policy = TreePolicy(graph, schema)
    page = tp.report(policy, env="FrozenLake-v1", episodes=1)
    assert "action = down" in section(page.html, "rules")
    assert page.html.count("data:image/png") == 2
    assert "leaf 0: down" in tp.replay(policy, env="FrozenLake-v1", render=False).html
