"""Flags, keywords and recorded commands, which all come from a verb's request."""

import inspect
import json
import math
import shlex
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY
from pathlib import Path
from typing import Annotated, Literal, get_args, get_origin

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import treepolicy as tp
from tests.policies import cartpole_policy
from treepolicy.cli import COMMANDS, main
from treepolicy.commands import options
from treepolicy.commands.options import EnvironmentOptions, SimplifyRequest, TrainRequest
from treepolicy.commands.request import Flag
from treepolicy.environments.wrappers import split_entry
from treepolicy.training.planning import plan_of, resumed_plan
from treepolicy.training.run_folder import new_folder

HELP = f"""
import contextlib, sys
from treepolicy.cli import main

for command in {list(COMMANDS)}:
    with contextlib.suppress(SystemExit):
        main([command, "--help"])
assert not {{"numpy", "pydantic", "rich", "yaml"}} & sys.modules.keys()
"""

WORDS = st.text("abc é'\"*$", min_size=1, max_size=5).map("x{}".format)
SCALARS = st.integers(-9, 9) | st.booleans() | st.floats(-1e9, 1e9) | WORDS
SCALARS |= st.sampled_from(["true", "null", "1e3", "None", "on"])
VALUES = {
    bool: st.booleans(),
    int: st.integers(1, 2**62),
    float: st.floats(-1e300, 1e300),
    Sequence: st.lists(WORDS, min_size=1, max_size=2),
    Mapping: st.dictionaries(st.sampled_from("pq"), SCALARS | st.lists(SCALARS), min_size=1),
}


def values_of(option):
    kind = option.members[0]
    if get_origin(kind) is Literal:
        return st.sampled_from(get_args(kind))
    return VALUES.get(get_origin(kind) or kind, WORDS)


@pytest.mark.parametrize("request_type", [TrainRequest, SimplifyRequest])
@settings(max_examples=15, phases=[Phase.generate])
@given(data=st.data())
def test_a_recorded_command_gives_the_same_request_again(request_type, data):
    flags = [one for one in request_type.options.values() if one.flag.help]
    values = {one.name: values_of(one) for one in flags if one.name != "env_wrapper"}
    del values["encoding"]
    needed = {name: values.pop(name) for name in ("policy", "out")}
    request, seen = request_type(**data.draw(st.fixed_dictionaries(needed, optional=values))), []
    words = shlex.split(request.command_line())[1:]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tp, words[0], lambda **given: seen.append(request_type(**given)) or Path())
        assert main(words) == 0
    assert [one.values() for one in seen] == [request.values()]


def test_one_field_gives_a_new_option_of_train_its_record_its_command_and_its_resuming():
    class TrainRequest(options.TrainRequest):
        _: KW_ONLY
        warmth: Annotated[int, Flag("a new option")] = 1

    with new_folder("run", "") as folder:
        plan_of(TrainRequest("CartPole-v1", "grow", warmth=3)).write(folder)
    assert "--warmth 3" in folder.read_record().provenance.commands[-1]
    assert resumed_plan(TrainRequest(resume="run"), folder).request.warmth == 3
    with pytest.raises(tp.TreePolicyError, match="--warmth"):
        resumed_plan(TrainRequest(resume="run", warmth=4), folder)


def test_help_imports_nothing_slow():
    done = subprocess.run([sys.executable, "-c", HELP], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("command", [name for name in COMMANDS if name != "list"])
def test_each_flag_is_a_keyword_that_an_editor_shows(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    function, usage = getattr(tp, command), capsys.readouterr().out.partition("\n\n")[0]
    names = {word.strip("[]-").replace("-", "_") for word in usage.split() if "--" in word}
    keywords = inspect.signature(function).parameters
    forms = ({name, name.removeprefix("no_"), name + "s"} for name in names - {"json"})
    assert function.__doc__ and all(form & keywords.keys() for form in forms)


@pytest.mark.parametrize("function", [tp.load, tp.from_rules])
def test_loading_takes_the_environments_flags_as_keywords_and_no_others(function):
    assert EnvironmentOptions.options.keys() <= inspect.signature(function).parameters.keys()
    with pytest.raises(TypeError, match="Did you mean 'frame_stack'"):
        function("CartPole-v1", framestack=2)


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"max_term": 3}, "Did you mean 'max_terms'"),
        ({"max_terms": 2.5}, "--max-terms"),
        ({"frontier": "perhaps"}, "--frontier"),
        ({"env_kwargs": "gravity:5"}, "--env-kwargs"),
        ({"workers": 0}, "at least 1"),
        ({"encoding": "runes"}, "no encoding"),
    ],
)
def test_a_wrong_keyword_is_named(keywords, cause):
    with pytest.raises(tp.TreePolicyError, match=cause):
        tp.simplify("CartPole-v1", **keywords)


def test_none_is_an_empty_list():
    assert tp.evaluate(cartpole_policy(), metrics=None, episodes=1, quiet=True).metrics == {}


def test_encoding_holds_for_the_text_files_of_any_command(cli):
    cartpole_policy().save("p.json")
    Path("names.yaml").write_bytes("features: [x, v, größe, w]".encode("cp1252"))
    code, _, error = cli("show", "p.json", "--describe", "names.yaml")
    assert code == 2 and "0xF6" in error and "--encoding" in error
    _, out, _ = cli("show", "p.json", "--describe", "names.yaml", "--encoding", "cp1252", "--json")
    assert "größe" in json.loads(out)["rules"]


@pytest.mark.slow
def test_encoding_holds_for_the_claims_and_names_of_a_report():
    Path("names.yaml").write_bytes("features: [x, v, größe, w]".encode("cp1252"))
    asked = {"describe": "names.yaml", "claims": "claims.txt", "encoding": "cp1252"}
    Path("claims.txt").write_bytes("always größe < 9".encode("cp1252"))
    tp.report(cartpole_policy(), "r.html", "CartPole-v1", episodes=2, quiet=True, **asked)
    assert "größe" in Path("r.html").read_text(encoding="utf-8")


def test_encoding_is_not_that_of_the_packaged_files():
    assert "pole_angle" in str(tp.show(cartpole_policy(), env="CartPole-v1", encoding="utf-16-le"))


@pytest.mark.parametrize(
    "keywords",
    [
        {"env_wrapper": []},
        {"env_kwargs": {"cap": math.inf, "ends": [-math.inf, 0], "costs": {1: 5, "2": 6}}},
        {"env_wrapper": [{"RepeatAction": {"num_repeats": 2}}]},
    ],
)
def test_a_recorded_command_makes_the_same_environment(keywords, monkeypatch):
    def arguments(request):
        wrappers = request.env_wrapper and list(map(split_entry, request.env_wrapper))
        return request.env_kwargs, wrappers

    request, seen = SimplifyRequest("p.json", "q.json", **keywords), []
    monkeypatch.setattr(tp, "simplify", lambda **given: seen.append(given) or Path())
    assert main(shlex.split(request.command_line())[1:]) == 0
    assert arguments(SimplifyRequest(**seen[0])) == arguments(request)


@pytest.mark.parametrize(
    ("keywords", "ending"),
    [
        ({"config": "zoo.yaml", "env_wrapper": []}, "--env-wrapper --frame-stack 2"),
        ({"config": "zoo.yaml", "hyperparams": {"env_wrapper": None}}, "-wrapper --frame-stack 2"),
        ({"config": "zoo.yaml", "frame_stack": 1}, "--frame-stack 1"),
        ({"init": "p.json", "env_wrapper": []}, "--env-wrapper"),
        ({}, "--env CartPole-v1"),
    ],
)
def test_a_runs_command_drops_the_wrappers_that_the_run_dropped(keywords, ending):
    Path("zoo.yaml").write_text("env_wrapper: RecordEpisodeStatistics\nframe_stack: 2")
    cartpole_policy().with_provenance(env_wrapper=("sensors.py:Noise",)).save("p.json")
    with new_folder("run", "") as folder:
        plan_of(TrainRequest("CartPole-v1", **keywords)).write(folder)
    assert folder.read_record().provenance.commands[-1].endswith(ending)


def test_an_argument_with_numbers_as_keys_is_asked_for_again():
    Path("shop.py").write_text(
        "import gymnasium\ndef make(costs):\n    return gymnasium.make('CartPole-v1')"
    )
    brief = {"env": "shop.py:make", "episodes": 1, "quiet": True}
    tp.evaluate(cartpole_policy(), env_kwargs={"costs": [{1: 5}]}, out="p.json", **brief)
    with pytest.raises(tp.TreePolicyError, match="Give them again with --env-kwargs"):
        tp.evaluate("p.json", **brief)


def test_a_description_given_as_a_dict_is_recorded_in_a_command_that_runs(cli):
    Path("log.csv").write_text("x,a\n" + "1,up\n2,down\n" * 5)
    describe = {"features": [{"name": "x", "unit": "°C"}], "signals": {"half": "x / 2"}}
    first = tp.fit("log.csv", "a", "tnt", "p.json", describe=describe).policy
    Path("p.json").unlink()
    assert cli(*shlex.split(first.provenance.commands[-1])[1:])[0] == 0
    again = tp.load("p.json")
    assert (again.schema.features[0].unit, again.schema) == ("°C", first.schema)
    assert again.provenance.commands == first.provenance.commands
