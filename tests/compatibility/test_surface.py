"""Whatever version 1 offered is still there. Additions are free."""

import contextlib
import importlib
import inspect
import re
import warnings

import pytest
import yaml
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3

import treepolicy as tp
from tests.compatibility import usage
from tests.tasks import Sign, Track
from treepolicy import sb3

RELEASE = yaml.safe_load((usage.V1 / "surface.yaml").read_text())
# A second spelling of --baseline, which no manual showed.
UNDOCUMENTED = {"--baselines"}


def in_scratch_folder(work, tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("usage")), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return work()


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    return in_scratch_folder(usage.outputs, tmp_path_factory)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return in_scratch_folder(usage.results, tmp_path_factory)


def signature(function):
    """As in a `def`, item by item: "env", "seed=" if it has a default, and "*"."""
    items = []
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind == parameter.KEYWORD_ONLY and "*" not in items:
            items.append("*")
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            items.append(name + "=" * (parameter.default is not parameter.empty))
    return items


def broken_calls(old, new):
    """The parameters through which a call to the `old` signature would go wrong on the `new`."""

    def positional(items):
        return [item.partition("=")[0] for item in items[: [*items, "*"].index("*")]]

    old, new = ([re.sub("=.*", "=", item) for item in items] for items in (old, new))
    names = {item.partition("=")[0] for item in new}
    gone = [item for item in old if item not in {"*", *new, *names}]
    moved = [name for k, name in enumerate(positional(old)) if positional(new)[k : k + 1] != [name]]
    required = [item for item in new if "=" not in item and item not in {"*", *old}]
    return gone + moved + required


@pytest.mark.parametrize(
    ("new", "is_broken"),
    [
        ("a=0 b=1 d=3 * e=4 c=2", False),
        ("a b=1 c=2", False),
        ("a b=1", True),
        ("a b * c=2", True),
        ("a * b=1 c=2", True),
        ("a d=3 b=1 * c=2", True),
        ("a b=1 * c=2 d", True),
    ],
)
def test_only_a_change_that_breaks_a_call_counts(new, is_broken):
    assert bool(broken_calls(["a", "b=1", "*", "c=2"], new.split())) == is_broken


@pytest.mark.parametrize("home", RELEASE["names"])
def test_names(home):
    module = importlib.import_module(home)
    assert not [
        n for n in RELEASE["names"][home] if n not in module.__all__ or not hasattr(module, n)
    ]


def test_a_mistake_is_a_value_error():
    assert issubclass(tp.TreePolicyError, ValueError)
    with pytest.raises(tp.TreePolicyError):
        tp.load("missing.json")


@pytest.mark.parametrize("path", RELEASE["signatures"])
def test_signatures(path):
    home, _, name = path.rpartition(".")
    now = signature(getattr(importlib.import_module(home), name))
    assert not broken_calls(RELEASE["signatures"][path], now)


def test_the_keywords_of_sweep():
    settings = {"seeds": [1], "depth": [1], "max_splits": [1], "grid": {"gamma": [0.9]}}
    settings |= {"baseline": True, "algo": "ppo", "n_timesteps": 64, "config": {"gamma": 0.9}}
    settings |= {"hyperparams": {"n_epochs": 1}, "teacher": usage.POLE, "trust": True}
    settings |= {"simplify": False, "device": "cpu", "tensorboard_log": "logs"}
    settings |= {"env_kwargs": {"a": 1}, "max_episode_steps": 5, "gym_packages": ["gymnasium"]}
    settings |= {"describe": {"exclude": ["a"]}}
    # Keywords are checked before the environment is looked for, so nothing needs to train.
    with pytest.raises(tp.TreePolicyError, match="no_such_keyword"):
        tp.sweep("Missing-v0", **settings, no_such_keyword=1)
    with pytest.raises(tp.TreePolicyError, match="Missing"):
        tp.sweep("Missing-v0", **settings)


@pytest.mark.parametrize("algorithm", [PPO, A2C, DQN, SAC, TD3, DDPG, sb3.TopKSAC])
def test_sb3_takes_the_policy_by_name_with_its_keywords(algorithm):
    keywords = {"depth": 2, "topology": None, "leaf_classes": None, "hidden": ()}
    keywords |= {"critic_lr_scale": 0.5, "net_arch": [4]}
    env = Sign() if algorithm in (PPO, A2C, DQN) else Track()
    buffer = {} if algorithm in (PPO, A2C) else {"buffer_size": 8}
    model = algorithm("DTSemNetPolicy", env, policy_kwargs=keywords, **buffer)
    # A saved model names its policy's class by this module.
    assert type(model.policy).__module__ == "treepolicy.sb3"
    # Under DQN a further split compares the two values of a leaf.
    assert tp.extract(model).depth == 2 + (algorithm is DQN)


@pytest.mark.slow
@pytest.mark.parametrize("name", RELEASE["results"])
def test_the_members_of_results(name, results):
    result = results[name]
    for member in RELEASE["results"][name]:
        if isinstance(member, str):
            assert hasattr(result, member), f"{member} is gone"
        else:
            ((method, old),) = member.items()
            assert not broken_calls(old, signature(getattr(result, method))), method


@pytest.mark.parametrize("command", RELEASE["commands"])
def test_commands_and_flags(command):
    _, shown = usage.run(*[command] * (command != "treepolicy"), "--help")
    words = set(re.findall(r"-[\w-]+", shown))
    flags = {flag for flag in RELEASE["commands"][command] if flag[0] == "-"}
    assert flags - UNDOCUMENTED <= words


@pytest.mark.slow
def test_exit_codes(outputs):
    # A claim whose condition can never hold proves nothing, and is now a mistake.
    assert outputs["exit codes"] == RELEASE["exit codes"] | {"check vacuous": 2}
    assert set(RELEASE["exit codes"].values()) == {0, 1, 2, 3, 130}


@pytest.mark.slow
@pytest.mark.parametrize("part", ["json", "files"])
def test_keys_and_files(part, outputs):
    gone = [
        f"{place} > {key}"
        for place, names in RELEASE[part].items()
        for key in names
        if key not in outputs[part].get(place, ())
    ]
    assert not gone
