import gzip
import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import treepolicy as tp
from treepolicy.datasets import reading
from treepolicy.datasets.numbers import number
from treepolicy.errors import InputError

RNG = np.random.default_rng(0)
LOG = pd.DataFrame({"speed": RNG.uniform(-9, 9, 80), "höhe": RNG.uniform(0, 3e3, 80)}).round(2)
LOG["action"] = np.where(LOG["speed"] + LOG["höhe"] / 300 > 5, "brake hard", "None")
CLEAN = LOG.to_csv(index=False, lineterminator="\n")
EUROPEAN = LOG.to_csv(index=False, lineterminator="\n", sep=";", decimal=",")
HEADER = CLEAN.partition("\n")[0]
CART = ["cart_position", "cart_velocity", "pole_angle", "pole_angular_velocity"]


def fit_text(content, target="action", **options):
    Path("log.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    return tp.fit("log.csv", target, **{"policy": "tnt", "max_splits": 3} | options)


def balancing_log():
    log = pd.DataFrame(np.random.default_rng(0).normal(size=(400, 4)) * 0.1, columns=CART)
    return log.assign(action=(log.to_numpy() @ [0.1, 0.3, 3, 1] > 0).astype(int))


SAVED = {
    "gzip": gzip.compress(CLEAN.encode()),
    "BOM and CRLF": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "European": EUROPEAN,
    "UTF-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "sep line": "sep=;\n" + EUROPEAN,
    "semicolons with points": CLEAN.replace(",", ";"),
    "quoted decimal commas": LOG.to_csv(index=False, decimal=","),
    "thousands": LOG.to_csv(index=False, float_format="{:,.2f}".format),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,\n  \n"),
    "title": "Every action, logged in March,\nTarget,action\n\n" + CLEAN,
    "stray spaces": CLEAN.replace(",", " ,\u00a0").replace("\n", " \n "),
    "empty columns": "," + CLEAN.replace("\n", ",,\n,"),
    "row labels": LOG.to_csv(),
    "joined files": CLEAN + "\ufeff" + HEADER + "\n",
    "no-break space in a label": CLEAN.replace("brake hard", "brake\u00a0hard", 1),
    "typeset minus": CLEAN.replace("-", "−"),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it_reads_like_the_table_itself(form):
    expected, found = tp.fit(LOG, "action", "tnt", max_splits=3), fit_text(SAVED[form])
    assert found.policy == expected.policy
    assert found.policy.schema.actions.names == ("None", "brake hard")
    assert (found.held_out, found.training) == (expected.held_out, expected.training)
    noted = ("sep line", "title", "row labels", "joined files")
    assert bool(found.notes) == (form in noted)


@pytest.mark.slow
@given(st.floats(allow_nan=False, allow_infinity=False))
def test_every_float_is_read_exactly(value):
    assert number(repr(value), ".") == number(repr(value).replace(".", ","), ",") == value


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Title\n\na,b,action\n1,2,x\n\n3,,y\n", "row 6, column 'b': the cell is empty"),
        ("a,action\n1,x\n2 kg,y\n", "row 3, column 'a': '2 kg' is not a number"),
        ("a,action\n1,x\nNaN,y\n", "row 3, column 'a': 'NaN' is not a number"),
        ("a,action\n1,x\n1e999,y\n", "row 3, column 'a': '1e999' is too large"),
        ("a,action\n1,x\n2,\n", "row 3, column 'action': the cell is empty"),
        ("a,action\n1,0.5\n2,0.7\n3,n/a\n", "row 4, column 'action': 'n/a' is not a number"),
        ("a;action\n1,5;x\n2,5;x\n3.5;y\n", "row 4, column 'a': '3.5' does not use the decimal"),
        ("a;action\n7;x\n1.234;y\n", "row 3, column 'a': '1.234' may have .* --decimal"),
        ("a,action\n1,x\n2,5,y\n", "row 3 has 3 cells, but the header names 2"),
        ("a,b,action\n1,2,x\n3,4\n", "row 3 ends before column 'action'"),
        ('a,action\n1,x\n2,"y\n3,z\n', "row 3: a quotation mark is never closed"),
        ("a,a,action\n1,2,x\n", "two columns called 'a'"),
        ("a,,action\n1,2,x\n", "column 2 has values but no name"),
        ("a;b;actions\n1,5;2,5;x\n", "no column 'action'. Did you mean 'actions'"),
        ("1,2,0\n3,4,1\n", "has no header"),
        ("a,action\n", "no rows under its header"),
        ("a,action\n1,x\n", "--holdout 0"),
        ("\n", "is empty"),
        (b"PK\x03\x04", "is a zip archive"),
        (gzip.compress(CLEAN.encode())[:-20], "damaged or incomplete"),
    ],
    ids=lambda value: value if isinstance(value, str) else "bytes",
)
def test_a_bad_file_is_refused_with_the_place(content, message):
    Path("out.json").write_text("earlier")
    with pytest.raises(InputError, match=message):
        fit_text(content, out="out.json")
    assert Path("out.json").read_text() == "earlier"


def test_the_size_limit_counts_unpacked_text(monkeypatch):
    monkeypatch.setattr(reading, "MAX_CSV_BYTES", len(CLEAN) - 1)
    with pytest.raises(InputError, match="more than the limit"):
        fit_text(SAVED["gzip"])


@pytest.mark.parametrize(("decimal", "threshold"), [(".", 1.25), (",", 750.5)])
def test_the_decimal_mark_settles_an_unclear_number(decimal, threshold):
    result = fit_text("a;action\n1;x\n1.500;y\n", decimal=decimal, holdout=0)
    assert result.policy.graph.thresholds.tolist() == [threshold]
    assert result.held_out is None


def test_a_missing_value_in_a_frame_is_placed_by_its_index():
    with pytest.raises(InputError, match="row 70, column 'speed': the cell is empty"):
        tp.fit(LOG.assign(speed=LOG["speed"].drop(70))[50:], "action")


def test_truth_words_are_ones_and_zeros_in_features_and_labels_in_the_target():
    policy = fit_text("open,action\nTRUE,yes\nfalse,no\n", holdout=0).policy
    assert [policy.schema.actions.names[policy.act([x])] for x in (0, 1)] == ["no", "yes"]


@pytest.mark.parametrize(
    ("cells", "kind", "names", "action"),
    [
        (["-1", "5.0", "5"], None, ("-1", "5"), 5),
        (["0.5", "2", "2"], None, ("action",), [2]),
        (["-1", "5", "5"], "numbers", ("action",), [5]),
        (["1", "2", "off"], "classes", ("1", "2", "off"), 2),
        (["Stop", "go", "Go"], None, ("Go", "Stop"), 0),
    ],
)
def test_the_cells_decide_between_classes_and_numbers(cells, kind, names, action):
    text = "a,action\n" + "".join(f"{row},{cell}\n" for row, cell in enumerate(cells)) * 9
    result = fit_text(text, target_kind=kind, holdout=0)
    assert result.policy.schema.actions.names == names
    assert result.policy.act([2]) == pytest.approx(action)
    assert bool(result.notes) == ("Go" in cells)


@pytest.mark.slow
@pytest.mark.parametrize("policy", ["em", "tnt", "dtsemnet"])
def test_each_learner_beats_the_baseline_and_its_command_repeats_it(cli, policy):
    Path("log.csv").write_text(CLEAN, encoding="utf-8")
    arguments = ("fit", "log.csv", "--target", "action", "--policy", policy, "--depth", 2)
    settings = ("--hyperparams", "epochs:5") if policy == "dtsemnet" else ()
    code, out, _ = cli(*arguments, *settings, "-o", "out.json", "--json")
    scores, saved = json.loads(out), tp.load("out.json")
    assert (code, scores["held_out"]["rows"], scores["training"]["rows"]) == (0, 20, 60)
    assert scores["held_out"]["accuracy"] > scores["held_out"]["baseline_accuracy"] + 0.1
    acted = np.take(saved.schema.actions.names, saved.act_batch(LOG[["speed", "höhe"]]))
    overall = 0.25 * scores["held_out"]["accuracy"] + 0.75 * scores["training"]["accuracy"]
    assert np.mean(acted == LOG["action"]) == pytest.approx(overall)

    Path("out.json").unlink()
    _, out, _ = cli(*shlex.split(saved.provenance.commands[0])[1:])
    assert tp.load("out.json") == saved
    assert "Held out: accuracy" in out


def test_held_out_rows_are_not_learned_and_groups_stay_together():
    labels = np.random.default_rng(0).choice(list("abcd"), 60)
    log = pd.DataFrame({"x": range(60), "episode": range(60), "action": labels})
    log = log.loc[log.index.repeat(8)]
    by_row = tp.fit(
        log.drop(columns="episode").sample(frac=1, random_state=0), "action", "tnt", max_splits=60
    )
    by_episode = tp.fit(log, "action", "tnt", max_splits=60, group="episode")
    assert by_episode.policy.schema.column_names == ["x"]
    assert by_episode.training["accuracy"] == by_row.held_out["accuracy"] == 1
    assert by_episode.held_out["accuracy"] < 0.6


@pytest.mark.slow
def test_a_logged_episode_becomes_a_policy_for_its_environment():
    teacher = tp.fit(balancing_log(), "action", depth=1, env="CartPole-v1").policy
    steps = tp.evaluate(teacher, episodes=2, seed=0, trace=True, quiet=True).trace().to_frame()
    result = fit_text(steps.to_csv(), env="CartPole-v1", group="seed", policy="em", out="out.json")
    assert result.policy.schema == teacher.schema
    assert result.policy.schema.features[2].unit == "rad"
    assert "Left out what the policy does not observe: 'step', 'reward', 'leaf'." in result.notes
    assert tp.evaluate("out.json", episodes=2, quiet=True).mean > 200


@pytest.mark.slow
def test_columns_match_an_environment_by_name_or_else_by_order():
    log, options = balancing_log(), {"policy": "tnt", "max_splits": 3, "env": "CartPole-v1"}
    expected = tp.fit(log, "action", **options).policy
    shuffled = log[log.columns[::-1]].rename(columns=lambda name: name.title().replace("_", " "))
    renamed = log.set_axis([*"abcd", "action"], axis=1)
    assert tp.fit(shuffled, "action", **options).policy == expected
    assert tp.fit(renamed[[*"dcba", "action"]], "action", features=[*"abcd"], **options).policy == (
        expected
    )
    assert "'c' as pole_angle" in tp.fit(renamed, "action", **options).notes[0]
    with pytest.raises(InputError, match="no column for the feature 'cart_position'"):
        tp.fit(shuffled.rename(columns={"Cart Position": "x"}), "action", **options)


def test_continuous_actions_are_clipped_to_the_environments_bounds():
    x = np.random.default_rng(0).uniform(-1, 1, (300, 3))
    log = pd.DataFrame(x, columns=["cos_angle", "sin_angle", "angular_velocity"])
    result = tp.fit(log.assign(u=4 * x[:, 1]), "u", depth=0, env="Pendulum-v1")
    assert result.notes == (
        f"Clipped the actions of {sum(abs(x[:, 1]) > 0.5)} rows to their bounds.",
    )
    assert result.held_out["rmse"] < 0.15 < 1 < result.held_out["baseline_rmse"]
    assert result.policy.act([0, 1, 0]).tolist() == [2]
    assert "R²" in repr(result)


def test_a_discrete_observation_becomes_categories():
    text = "state,action\n" + "".join(f"{s},{2 if s == 14 else 1}\n" for s in range(16))
    assert "is 14" in str(fit_text(text, env="FrozenLake-v1", holdout=0).policy)
    with pytest.raises(InputError, match=r"row 18, column 'state': '16' .* from 0 to 15"):
        fit_text(text + "16,1\n", env="FrozenLake-v1")
    with pytest.raises(InputError, match="row 18, column 'action': '4' is none of the actions"):
        fit_text(text + "3,4\n", env="FrozenLake-v1")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--policy", "forest"], "'em', 'tnt' or 'dtsemnet'"),
        (["--holdout", "1"], "holdout"),
        (["--ignore", "sped"], "Did you mean 'speed'"),
        (["--ignore", "speed", "höhe"], "no column left"),
        (["--features", "action"], "named twice"),
        (["--hyperparams", "restart:2"], "Did you mean 'restarts'"),
        (["-o", "log.csv"], "ends in .json"),
        (["--env-kwargs", "g:9"], "--env-kwargs needs --env"),
        (["--env", "LunarLanderContinuous-v3"], "needs 2 --target columns"),
    ],
)
def test_a_mistake_in_the_command_exits_2(cli, arguments, message):
    Path("log.csv").write_text(CLEAN, encoding="utf-8")
    code, out, err = cli("fit", "log.csv", "--target", "action", *arguments)
    assert (code, out) == (2, "")
    assert message in err
