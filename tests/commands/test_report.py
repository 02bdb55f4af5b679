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
from tests.views.plants import ROOM_NAMES, Dial, Gated, gated_policy, room_policy
from tests.walk import WALK, homing_policy
from treepolicy.errors import InputError
from treepolicy.files import write_file
from treepolicy.views import reproduction
from treepolicy.views.report import findings
from treepolicy.views.reproduction import linked_history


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
        include=[f"author/{name}" for name in ("plant.py", "plant_parts", "length.txt", "old")],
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
        *("claims.txt", "describe.yaml", "length.txt", "old.zip", "plant.py", "plant_parts.zip"),
        *("policy.json", "policy_2.json"),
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
    page = tp.report(
        room_policy(),
        env="room.py:Room",
        describe=describe,
        episodes=2,
        include="room.py",
        stress_steps=50,
    )
    assert unpacked(page.html, tmp_path / "reviewer") == ["describe.yaml", "policy.json", "room.py"]
    run_commands(section(page.html, "reproduce"), cli)
    again = Path("report.html").read_text(encoding="utf-8")
    assert "heater == on Proved" in " ".join(section(again, "claims").split())
    for part in ("rules", "claims", "behaviour"):
        assert section(again, part) == section(page.html, part)


@pytest.mark.slow
def test_a_network_travels_with_its_statistics(cli, tmp_path):
    model = Path(__file__).parents[1] / "fixtures/v1/distilled/teacher"
    page = tp.report(
        cartpole_policy(), baselines=model, include=model, episodes=2, max_episode_steps=60
    )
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


def test_what_cannot_be_included_is_refused_before_any_episode(monkeypatch):
    monkeypatch.setattr(reproduction, "MAX_BYTES", 10)
    files = [write_file(f"in/{size}.csv", "x" * size) for size in (6, 5)]
    with pytest.raises(InputError, match=r"With in/5\.csv"):
        tp.report(homing_policy(), env=WALK, include=files)
    with pytest.raises(InputError, match="no file or folder"):
        tp.report(homing_policy(), env=WALK, include="missing.py")


@pytest.mark.slow
@pytest.mark.filterwarnings("error:.*but all are played")
def test_no_page_holds_a_secret_a_path_or_a_file_that_was_not_included(tmp_path):
    for name in ("plant/.env", "plant/dial.py", "plant/shared/.netrc", "plant/shared/notes.txt"):
        write_file(name, "from tests.views.plants import Dial  # .env")
    write_file("plant/old.txt", "u = 0")
    plant = tmp_path / "plant"
    place = {"env": f"{plant}/dial.py:Dial", "env_kwargs": {"api_token": "made-up-123"}}
    policy = tp.evaluate(tp.from_rules("u = a", **place), episodes=1, **place).policy
    policy = policy.with_provenance(teacher=f"{plant}/t.zip", commands=(f"treepolicy fit {plant}",))
    policy.save(plant / "new.json")
    (tmp_path / "elsewhere").mkdir()
    os.chdir(tmp_path / "elsewhere")
    settings = {"baselines": plant / "old.txt", "include": plant / "shared", "stress_steps": 60}
    page = tp.report(plant / "new.json", episodes=2, require="miss:max <= 9", **settings, **place)
    assert unpacked(page.html, tmp_path / "reviewer") == ["old.json", "policy.json", "shared.zip"]
    assert zipfile.ZipFile("shared.zip").namelist() == ["shared/notes.txt"]
    assert "does not hold: <folder>/dial.py." in section(page.html, "reproduce")
    held = Path("policy.json").read_text() + Path("old.json").read_text()
    for text in (page.html, held, tp.replay(policy, **place).html):
        assert "made-up-123" not in text and tmp_path.name not in text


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
    strays = gated_policy().with_provenance(outside_bounds={"position": (-20, 20)})
    seen = detail(strays, Gated, ("position > 1", "action is left"))
    assert "covered only as far as seen: position" in seen


def verdict(policy, *baselines, **requirements):
    comparison = tp.evaluate([policy, *baselines], Dial, episodes=3, **requirements)
    return {one.topic: one for one in findings(policy, comparison, None)}


def test_the_verdict_says_met_only_of_what_was_stated_and_shown():
    policy = tp.from_rules("u = a", Dial)
    assert verdict(policy, vary="gain: 1, 2")["Requirements"].answer == "None stated"
    found = verdict(policy, require="99.9999% miss:max <= 2")["Requirements"]
    assert (found.answer, found.tone) == ("Undecided", "unsure")


def test_a_broken_limit_has_its_scenario_its_excess_and_the_baselines_beside_it():
    policy, settings = tp.from_rules("u = a", Dial), {"vary": "gain: 1, 4"}
    exact = tp.from_rules("u = a + b", Dial)
    found = verdict(policy, exact, "constant:9", require="miss:max <= 2", **settings)
    steps = tp.evaluate(policy, Dial, episodes=3, env_kwargs={"gain": 4}).steps()
    excess = steps["b"].abs().max() - 2
    assert f"broken with gain 4 by {excess:.4g} (3 of 3" in found["Requirements"].detail
    better, worse = (one.detail for topic, one in found.items() if topic.startswith("Against"))
    assert "It meets the limits" in better and "does worse than it on" in better
    assert "does not meet every limit" in worse and "does worse" not in worse


@pytest.mark.slow
def test_what_stress_finds_is_shown_fails_the_report_and_replays(cli, tmp_path):
    write_file("dial.py", "from tests.views.plants import Dial")
    require = ["miss:max <= 4.7", '"low": when a > 0 then u <= 0']
    page = tp.report(
        tp.from_rules("u = a", Dial),
        env="dial.py:Dial",
        require=require[:1],
        vary=["gain: 1 to 5", "sensor a bias: 0.01"],
        episodes=2,
        stress_steps=1_500,
        include="dial.py",
    )
    assert page.facts["policies"][0]["requirements_met"] is True
    assert (page.facts["requirements_met"], page.exit_code) == (False, 1)
    assert ">Not met<" in page.html and ">Breach found<" in page.html
    unpacked(page.html, tmp_path / "reviewer")
    (replayed,) = run_commands(section(page.html, "stress"), cli)
    assert "the episode of Dial" in replayed
    worst = re.search("treepolicy replay .*", section(page.html, "reproduce"))[0]
    lowest = page.facts["policies"][0]["ranges"]["return"][0]
    assert f"return {lowest:.5g} " in run_commands(worst, cli)[0]

    claimed = tp.report(
        tp.from_rules("u = a", Dial), env=Dial, require=require[1], episodes=1, stress_steps=0
    )
    marked = re.search(r'id="requirements".*?"claim bad">(.*?)</div>', claimed.html, re.S)[1]
    assert "Counterexample: a=" in marked


def test_a_description_within_a_command_is_no_missing_file():
    command = (
        """treepolicy train --env CartPole-v1 --describe '{"exclude": ["x"]}' --config r.yaml"""
    )
    assert linked_history([command], lambda _: None).missing == ["r.yaml"]
