import base64
import html
import json
import os
import re
import shlex
import shutil
import sys
import zipfile
from pathlib import Path

import pytest
from gymnasium.envs.toy_text import FrozenLakeEnv

import treepolicy as tp
from tests.policies import cartpole_policy
from tests.views.plants import ROOM_NAMES, Gated, gated_policy, room_policy
from tests.walk import WALK, homing_policy
from treepolicy.files import write_file
from treepolicy.views import downloads
from treepolicy.views.history import linked_history
from treepolicy.views.verdict import findings


def section(page, name):
    """The words of one section."""
    markup = re.search(f'<section class="card" id="{name}">(.*?)</section>', page, re.S)[1]
    return html.unescape(re.sub("<[^>]*>", "", markup))


def unpacked(page, folder):
    """Saves the page's downloads in a new folder, and goes there."""
    folder.mkdir()
    os.chdir(folder)
    for content, name in re.findall(r'href="data:[^,]*,([^"]*)" download="([^"]*)"', page):
        Path(html.unescape(name)).write_bytes(base64.b64decode(content))
    return sorted(file.name for file in folder.iterdir())


def run_commands(text, cli):
    """What each treepolicy command prints."""
    for archive in re.findall(r"python -m zipfile -e (\S+) \.", text):
        zipfile.main(["-e", archive, "."])
    results = [
        cli(*shlex.split(command)) for command in re.findall("^ *treepolicy (.*)", text, re.M)
    ]
    assert [(code, err) for code, _, err in results if code] == []
    return [out for _, out, _ in results]


SIDES = "import pathlib\nLEFT = pathlib.Path(__file__).with_name('side').read_text()"
PLANT = """
from pathlib import Path
from plant_parts.walking import Walk

class Plant(Walk):
    def __init__(self, data):
        super().__init__(int(Path(data).read_text()))
"""


@pytest.mark.slow
def test_the_commands_run_in_an_empty_folder_and_give_the_same_figures(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name, text in {
        "plant.py": PLANT,
        "plant_parts/walking.py": "from tests.walk import Walk",
        "length.txt": "3",
        "my rules.txt": "if x > 0: left\nelse: right",
        "old/policy.txt": "if x > 1: left\nelse: right",
        "old/plant.py": "from sides import LEFT\ndef act(observation): return LEFT",
        "old/sides.py": SIDES,
        "old/side": "left",
        "old/unused.txt": "",
        "claims.txt": "when x > 0.5 then action is left\nwhen x < 1 then action is right",
    }.items():
        write_file(f"author/{name}", text)
    page = tp.report(
        "author/my rules.txt",
        env="author/plant.py:Plant",
        env_kwargs={"data": "author/length.txt"},
        describe={"features": ["x", "t"]},
        baselines=["author/old/plant.py:act", "author/old/policy.txt"],
        claims="author/claims.txt",
        metrics=["position:max"],
        episodes=5,
        seed=10,
    )
    # In three steps, homing earns -2, -1, -2, -3 and -6, and going left -6, -3, -2, -3 and -6.
    assert "+1.2 [" in section(page.html, "results")
    assert "No clear difference: +1.2 (95% interval -1.0 to +3.4)" in page.html
    assert ">1 of 2 proved<" in page.html
    claims = " ".join(section(page.html, "claims").split())
    assert "when x > 0.5 then action is left Proved" in claims
    assert "when x < 1 then action is right Counterexample: x=0." in claims
    changes = section(page.html, "changes")
    assert "threshold: 1 -> 0" in changes and "gained: when x > 0.5" in changes

    shutil.rmtree("author")
    for module in ("plant_parts", "plant_parts.walking", "sides"):
        del sys.modules[module]
    assert unpacked(page.html, tmp_path / "reviewer") == [
        *("claims.txt", "describe.yaml", "length.txt", "plant.py", "plant_2.py", "plant_parts.zip"),
        *("policy.json", "policy_2.json", "side", "sides.py"),
    ]
    evaluated, replayed, _ = run_commands(section(page.html, "reproduce"), cli)
    assert "+1.2 [" in evaluated
    assert "seed 14, return -6" in replayed
    again = Path("report.html").read_text(encoding="utf-8")
    for part in ("results", "claims", "changes"):
        figures = [re.findall(r"-?\d+\.\d+", section(one, part)) for one in (page.html, again)]
        assert figures[0] == figures[1] != []


@pytest.mark.slow
def test_heads_signals_and_requirements_travel_too(cli, tmp_path):
    write_file("room.py", "from tests.views.plants import Room")
    describe = ROOM_NAMES | {"signals": {"unread": "smooth(damp, 3)"}}
    page = tp.report(room_policy(), env="room.py:Room", describe=describe, episodes=2)
    assert unpacked(page.html, tmp_path / "reviewer") == ["describe.yaml", "policy.json", "room.py"]
    run_commands(section(page.html, "reproduce"), cli)
    again = Path("report.html").read_text(encoding="utf-8")
    assert "heater == on Proved" in " ".join(section(again, "claims").split())
    for part in ("rules", "claims", "behaviour"):
        assert section(again, part) == section(page.html, part)


@pytest.mark.slow
def test_a_network_travels_with_its_statistics(cli, tmp_path):
    model = Path(__file__).parents[1] / "fixtures/v1/distilled/teacher"
    page = tp.report(cartpole_policy(), baselines=model, episodes=2, max_episode_steps=60)
    assert unpacked(page.html, tmp_path / "reviewer") == ["policy.json", "teacher.zip"]
    words = re.search("treepolicy (evaluate .*)", section(page.html, "reproduce"))[1]
    unzip = re.search("python -m zipfile .*", section(page.html, "reproduce"))[0]
    (printed,) = run_commands(f"{unzip}\ntreepolicy {words} --json", cli)
    assert json.loads(printed)["policies"][1]["returns"] == page.facts["policies"][1]["returns"]
    assert (
        Path("teacher/vecnormalize.pkl").read_bytes() == (model / "vecnormalize.pkl").read_bytes()
    )


def test_each_command_that_made_the_policy_reads_what_the_last_one_wrote():
    recorded = [
        "treepolicy train --env envs/room.py:Room --teacher zoo/ppo --config ../my.yaml",
        "treepolicy simplify runs/Room_1/unsimplified.json -o 'a b.json' --min-return -3",
        "treepolicy train --env envs/room.py:Room --init 'a b.json' --seed 1",
        "treepolicy simplify edited.txt -o FILE.json",
    ]
    history = linked_history(recorded, {"envs/room.py:Room": "room.py:Room"}.get)
    assert history.commands == [
        "treepolicy train --env room.py:Room --teacher zoo/ppo --config ../my.yaml -o step-1",
        "treepolicy simplify step-1/unsimplified.json -o step-2.json --min-return -3",
        "treepolicy train --env room.py:Room --init step-2.json --seed 1 -o step-3",
        "treepolicy simplify edited.txt -o step-4.json",
    ]
    assert history.missing == ["zoo/ppo", "../my.yaml", "edited.txt"]


@pytest.mark.slow
def test_a_file_that_only_the_policy_names_is_not_given_away(tmp_path):
    Path("private.yaml").write_text("gamma: 0.9")
    policy = homing_policy().with_provenance(commands=("treepolicy train --config private.yaml",))
    page = tp.report(policy, env=WALK, episodes=1)
    assert "does not hold: private.yaml." in section(page.html, "history")
    assert "private.yaml" not in unpacked(page.html, tmp_path / "reviewer")


def test_a_file_that_is_too_big_is_named_instead(monkeypatch):
    monkeypatch.setattr(downloads, "MAX_BYTES", 10)
    carried = downloads.Downloads()
    names = [carried.add_file(write_file(f"in/{size}.csv", "x" * size)) for size in (6, 5)]
    assert (names, list(carried.files)) == (["6.csv", "in/5.csv"], ["6.csv"])
    assert carried.left_out == ["in/5.csv"]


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


@pytest.mark.slow
def test_one_leaf_one_feature_and_one_episode_still_make_both_pages():
    env = FrozenLakeEnv(desc=["SH"])
    policy = tp.from_rules("right", env, describe={"actions": ["left", "down", "right", "up"]})
    page = tp.report(policy, env=env, episodes=1)
    assert "action = right" in section(page.html, "rules")
    assert "One episode, with seed 50000, which gives no interval." in page.html
    assert page.html.count("data:image/png") == 2
    assert "leaf 0: right" in tp.replay(policy, env=env, render=False).html


def test_the_verdict_says_what_a_mask_or_a_memory_leaves_open():
    def detail(policy, env, claim):
        comparison = tp.evaluate([policy], env, episodes=1, no_requirements=True)
        return findings(policy, comparison, tp.check(policy, when=claim[0], then=claim[1]))[
            0
        ].detail

    assert "each mask that allows" in detail(
        gated_policy(), Gated, ("position > 1", "action is left")
    )
    rules = "signal count = integral(1, 0, 1000)\nif count > 500: left\nelse: right"
    late = detail(tp.from_rules(rules, Gated), Gated, (None, "action is right"))
    assert late.startswith("counterexample, which may be unreachable")
