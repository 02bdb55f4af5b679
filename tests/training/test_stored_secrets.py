"""No file of a run or a sweep holds a secret or an absolute path."""

import base64
import re
import shlex
import zipfile
from pathlib import Path

import pytest

import treepolicy as tp
from tests.tasks import QUICK

TOKEN = "made-up-token-123"
PLANT = f"""
from pathlib import Path
from tests.tasks import Sign

class Plant(Sign):
    def __init__(self, api_token, weather):
        super().__init__()
        assert api_token == {TOKEN!r} and Path(weather).is_file()

def expert(observation):
    return int(observation.sum() > 0)
"""


@pytest.fixture
def place(tmp_path_factory):
    """An environment whose files lie outside the working folder."""
    home = tmp_path_factory.mktemp("home")
    (home / "plant.py").write_text(PLANT)
    (home / "weather.csv").touch()
    kwargs = {"api_token": TOKEN, "weather": str(home / "weather.csv")}
    return {"env": f"{home}/plant.py:Plant", "env_kwargs": kwargs, "quiet": True}


def varied(place):
    """Its arguments as scenarios."""
    return [f"{key}:{value}" for key, value in place["env_kwargs"].items()]


def interrupt(round):
    raise KeyboardInterrupt


def contents(file):
    if not zipfile.is_zipfile(file):
        return [file.read_bytes()]
    with zipfile.ZipFile(file) as archive:
        members = [archive.read(name) for name in archive.namelist()]
    pickles = re.findall(rb'":serialized:": "([^"]*)"', b"".join(members))
    return [*members, *map(base64.b64decode, pickles)]


def leaks(folder):
    private = [
        TOKEN,
        str(Path.cwd().parent),
        str(Path(tp.__file__).parent),
        str(Path(__file__).parent),
    ]
    files = [file for file in Path(folder).rglob("*") if file.is_file()]
    assert files
    return [f for f in files for part in contents(f) if any(p.encode() in part for p in private)]


@pytest.mark.slow
def test_a_run_stores_none_and_resuming_asks_for_them_again(place, cli):
    recipe = QUICK | {"n_timesteps": 256, "simplification.n_timesteps": 500}
    with pytest.raises(KeyboardInterrupt) as stop:
        tp.train(**place, hyperparams=recipe, out=Path("run").absolute(), callback=interrupt)
    assert not leaks("run") and TOKEN not in str(stop.value)

    code, _, error = cli("train", "--resume", "run", "--env", place["env"])
    assert code == 2 and "--env-kwargs api_token:... weather:..." in error
    command = str(stop.value).partition("with: treepolicy")[2].replace("<secret>", TOKEN)
    assert cli(*shlex.split(command), "--workers", 1)[0] == 0
    assert not leaks("run")


@pytest.mark.slow
def test_resuming_asks_for_private_scenarios_again(place, cli):
    asked = {"vary": varied(place), "require": "mean return >= -99", "n_timesteps": 2_000}
    with pytest.raises(KeyboardInterrupt) as stop:
        tp.train(**place, policy="grow", **asked, workers=1, out="run", callback=interrupt)
    command = str(stop.value).partition("with: treepolicy")[2].replace("<secret>", TOKEN)
    code, _, error = cli(
        *shlex.split(command.partition("--require")[0]), "--env-kwargs", *varied(place)
    )
    assert code == 2 and "--vary again" in error
    assert cli(*shlex.split(command), "--workers", 1)[0] == 0
    assert not leaks("run")


@pytest.mark.slow
def test_tuned_rules_hold_none_of_their_scenarios(place):
    rules = "param edge = 0 from -1 to 1\nif heat > edge:\n  buy\nelse:\n  wait\n"
    Path("rules.txt").write_text(rules)
    brief = {"n_timesteps": 1, "test": False, "workers": 1}
    more = {"vary": varied(place), "require": "fallback action = wait"}
    tp.tune("rules.txt", "out/tuned.txt", **place, **brief, **more)
    assert not leaks("out") and "vary api_token" in Path("out/tuned.txt").read_text()
    assert "fallback action = wait" in Path("out/tuned.txt").read_text()


@pytest.mark.slow
def test_a_sweep_stores_none_and_tells_two_withheld_paths_apart(place, tmp_path_factory):
    options = place | {"teacher": place["env"].replace(":Plant", ":expert"), "policy": "viper"}
    options |= {"seeds": 1, "test_episodes": 2, "grid": {"rounds": 1, "steps_per_round": 50}}
    first = tp.sweep(**options, out="sweep")
    assert not first.failures and not leaks("sweep")

    (other := tmp_path_factory.mktemp("other") / "weather.csv").touch()
    variants = [
        tp.sweep.request(**options | {"env_kwargs": place["env_kwargs"] | more}).variants()[0]
        for more in ({}, {"weather": str(other)})
    ]
    assert variants[0].settings != variants[1].settings
