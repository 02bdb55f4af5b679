"""`fit` with signals, several heads and masks."""

import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import treepolicy as tp
from treepolicy.errors import InputError, UnsupportedError

RNG = np.random.default_rng(0)
SIGNALS = {"signals": {"slope": "change(level)", "unread": "abs(level) * 0"}}


def level_log():
    """The pump runs while the level rises. Each episode starts far from the end of the last."""
    episodes = []
    for number in range(8):
        level = 10 * number + RNG.normal(size=30).cumsum()
        rises = np.diff(level, prepend=level[0]) > 0
        steps = {"episode": number, "step": range(30), "level": level}
        episodes.append(pd.DataFrame(steps | {"pump": np.where(rises, "on", "off")}))
    return pd.concat(episodes, ignore_index=True)


LEVELS = level_log()


def fit_levels(log=LEVELS, **options):
    settings = {"describe": SIGNALS, "group": "episode", "ignore": "step", "max_splits": 1}
    return tp.fit(log, "pump", "tnt", **settings | options)


@pytest.mark.slow
def test_a_signal_remembers_within_each_episode_however_the_episodes_are_mixed():
    result = fit_levels(holdout=0)
    assert result.training["accuracy"] == 1
    assert [signal.name for signal in result.policy.schema.signals] == ["slope"]
    controller = result.policy.controller()
    assert [controller.act([level]) for level in (5, 6, 4)] == [0, 1, 0]
    by_step = LEVELS.sort_values("step", kind="stable")
    assert fit_levels(by_step, holdout=0).policy == result.policy


@pytest.mark.slow
def test_a_signal_remembers_the_logged_action_and_may_read_what_is_excluded(cli):
    log = LEVELS.assign(pump=np.where(LEVELS["step"] % 2, "off", "on"))
    log.to_csv("log.csv", index=False)
    Path("d.yaml").write_text(
        "signals: {running: previous(action == on) + 0 * level}\nexclude: [level]"
    )
    command = "fit log.csv --target pump --group episode --ignore step --describe d.yaml -o p.json"
    code, out, _ = cli(*command.split(), "--policy", "tnt", "--json")
    assert (code, json.loads(out)["held_out"]["accuracy"]) == (0, 1)
    saved = tp.load("p.json")
    controller = saved.controller()
    assert [controller.act([0]) for _ in range(3)] == [1, 0, 1]
    Path("p.json").unlink()
    cli(*shlex.split(saved.provenance.commands[0])[1:])
    assert tp.load("p.json") == saved


@pytest.mark.parametrize(
    ("log", "options", "message"),
    [
        (
            LEVELS[["level", "pump"]],
            {"group": None, "ignore": ()},
            "where each episode starts.*--group",
        ),
        (LEVELS[::-1], {}, "column 'step': '28' is earlier than the row before it"),
        (LEVELS.assign(episode=range(len(LEVELS))), {}, "could remember nothing"),
        (LEVELS, {"describe": {"features": ["height"]}}, "other names than the table"),
        (LEVELS, {"describe": {"signals": {"s": "change(levl)"}}}, "levl"),
    ],
)
def test_signals_that_cannot_be_computed_are_refused(log, options, message):
    with pytest.raises(InputError, match=message):
        fit_levels(log, **options)


def test_a_signal_without_memory_needs_no_episodes():
    log = pd.DataFrame({"x": RNG.normal(size=200)})
    log["far"] = np.where(log["x"].abs() > 1, "yes", "no")
    result = tp.fit(log, "far", depth=1, describe={"signals": {"size": "abs(x)"}})
    assert result.held_out["accuracy"] > 0.95
    assert [result.policy.act([x]) for x in (-2, 0, 2)] == [1, 0, 1]


@pytest.mark.slow
def test_an_environments_excluded_features_need_columns_only_if_a_signal_reads_them():
    angles = RNG.normal(size=120) * 0.05
    log = pd.DataFrame({"pole_angle": angles, "episode": np.arange(120) // 20})
    log["action"] = (log.groupby("episode")["pole_angle"].diff().fillna(0) > 0).astype(int)
    hidden = ["cart_position", "cart_velocity", "pole_angle", "pole_angular_velocity"]
    describe = {"exclude": hidden, "signals": {"turn": "change(pole_angle)"}}
    result = tp.fit(
        log,
        "action",
        "tnt",
        max_splits=1,
        group="episode",
        env="CartPole-v1",
        describe=describe,
        holdout=0,
    )
    assert result.training["accuracy"] == 1


PLANT = pd.DataFrame(RNG.uniform(-1, 1, (300, 2)), columns=["cold", "damp"])
PLANT["heater"] = np.where(PLANT["cold"] > 0, "on", "off")
PLANT["stage"] = np.where(PLANT["damp"] > 0, 5, 2)
PLANT["fan"] = 3 * PLANT["damp"]


def test_choices_and_numbers_are_heads_under_their_columns_names():
    result = tp.fit(PLANT, ["heater", "stage", "fan"], max_splits=2, categorical="stage")
    action = result.policy.act([0.5, -0.5])
    assert action == {"heater": 1, "stage": 2, "fan": pytest.approx(-1.5, abs=0.01)}
    heads = result.held_out["heads"]
    assert min(heads["heater"]["accuracy"], heads["stage"]["accuracy"], heads["fan"]["r2"]) > 0.95
    assert "Held out: 75 rows\n    heater: accuracy" in repr(result)
    assert json.loads(json.dumps(result.to_dict()))["training"]["rows"] == 225


def test_several_columns_of_whole_numbers_are_numbers_unless_they_are_called_classes():
    log = PLANT[["cold", "damp", "stage"]].assign(heater=(PLANT["cold"] > 0).astype(int))
    kinds = [
        tp.fit(log, ["stage", "heater"], max_splits=2, target_kind=kind).policy.schema.actions.kind
        for kind in (None, "classes")
    ]
    assert kinds == ["continuous", "multi"]


def test_numbers_with_units_do_not_become_the_choices_of_a_head():
    log = PLANT.assign(fan=["1.5", *(f"{value:.2f} kW" for value in PLANT["fan"][1:])])
    with pytest.raises(InputError, match=r"row 1, column 'fan': '\S+ kW' is not a number"):
        tp.fit(log, ["heater", "fan"])


def game_log():
    masks = RNG.random((200, 3)) < 0.6
    masks[~masks.any(axis=1), 1] = True
    x = RNG.normal(size=200)
    orders = [(2, 1, 0) if value > 0 else (1, 0, 2) for value in x]
    taken = [next(k for k in order if mask[k]) for order, mask in zip(orders, masks, strict=True)]
    return pd.DataFrame({"x": x, "action": taken}), masks


GAME, MASKS = game_log()
NAMES = np.array(["call", "fold", "raise"])
BY_NAME = GAME.assign(
    action=NAMES[GAME["action"]], **{f"Allows.{NAMES[k]}": MASKS[:, k] for k in (2, 0, 1)}
)
AS_ARRAY = GAME.assign(action_mask=list(map(str, MASKS.astype(int))))


@pytest.mark.parametrize("log", [BY_NAME, AS_ARRAY], ids=["by name", "as an array"])
def test_masks_in_the_table_give_preferences(log):
    result = tp.fit(log, "action", depth=1, action_mask=True)
    assert result.policy.schema.column_names == ["x"]
    assert sorted(result.policy.graph.leaves.preferences) == [(1,), (2, 1)]
    assert result.held_out["accuracy"] > 0.95 > 0.85 > result.held_out["baseline_accuracy"]
    assert result.policy.act([1.0], mask=[1, 1, 0]) == 1
    assert "--action-mask" in result.policy.provenance.commands[0]


@pytest.mark.parametrize(
    ("log", "message"),
    [
        (GAME, "does not say which actions were allowed"),
        (AS_ARRAY.assign(action_mask="[0 0 1]"), "column 'action': '.' is not allowed by the mask"),
        (AS_ARRAY.assign(action_mask="all"), "'all' is no mask"),
        (AS_ARRAY.assign(action_mask="[1 1 2]"), "'2' is no part of a mask"),
        (AS_ARRAY.assign(action=BY_NAME["action"]), "Nothing says which place"),
        (BY_NAME.drop(columns="Allows.fold"), "'fold' is none of the actions"),
        (AS_ARRAY.assign(action=GAME["x"]), "A mask chooses among the actions of one Discrete"),
    ],
)
def test_masks_that_cannot_be_trusted_are_refused(log, message):
    with pytest.raises((InputError, UnsupportedError), match=message):
        tp.fit(log, "action", action_mask=True)
