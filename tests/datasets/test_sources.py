import json
from decimal import Decimal
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

import treepolicy as tp
from treepolicy.datasets.sources import load_table
from treepolicy.errors import InputError
from treepolicy.exporters.picture import to_svg

X = np.random.default_rng(0).normal(size=(40, 3)).round(4)
LOG = pd.DataFrame(X, columns=["obs_0", "obs_1", "obs_2"]).assign(action=(X[:, 1] > 0).astype(int))


def fit(data, target="action", **options):
    return tp.fit(data, target, "tnt", **{"holdout": 0, "max_splits": 3} | options)


def csv(text, encoding="utf-8"):
    Path("log.csv").write_bytes(text.encode(encoding))
    return "log.csv"


def workbook():
    with pd.ExcelWriter("log.xlsx") as book:
        pd.DataFrame({"about": ["A log"]}).to_excel(book, sheet_name="Cover")
        with_total = pd.concat([LOG, LOG.sum().to_frame("Total").T])
        with_total.to_excel(book, sheet_name="Log", startrow=2)
    return "log.xlsx"


def printed(write):
    return csv(pd.DataFrame({"obs": map(write, X), "action": LOG["action"]}).to_csv(index=False))


SOURCES = {
    "parquet": lambda: LOG.to_parquet("log.parquet") or "log.parquet",
    "parquet with lists": lambda: (
        LOG[["action"]].assign(obs=list(X)).to_parquet("log.parquet") or "log.parquet"
    ),
    "workbook": workbook,
    "npz": lambda: np.savez("a.npz", obs=X, action=LOG["action"], next_obs=X, gamma=0.9) or "a.npz",
    "str of an array": lambda: printed(str),
    "array over two lines": lambda: printed(lambda row: np.array2string(row, max_line_width=12)),
    "list of scalars": lambda: printed(lambda row: str(list(row))),
    "tuple": lambda: printed(lambda row: str(tuple(row.tolist()))),
    "repr with a type": lambda: printed(lambda row: f"array({row.tolist()}, dtype=float32)"),
}


@pytest.mark.slow
@pytest.mark.parametrize("source", SOURCES)
def test_each_source_gives_the_policy_of_the_plain_table(source):
    found = fit(SOURCES[source]())
    assert found.policy == fit(LOG).policy
    assert found.training["rows"] == len(LOG)


def test_an_arrays_name_stands_for_its_columns():
    np.savez("log.npz", obs=X, actions=X[:, :2] * 2)
    assert fit("log.npz", "actions").policy.schema.actions.names == ("actions_0", "actions_1")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_a_minari_dataset_by_id_folder_or_object(monkeypatch, tmp_path):
    import minari
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    episodes, rows = [], []
    for number, seen in enumerate(np.random.default_rng(0).normal(size=(4, 11, 4)).astype("f4")):
        taken, never = (seen[:-1, 3] > 0).astype(int), np.zeros(10, bool)
        ends = {"terminations": never, "truncations": ~never}
        episodes.append(
            EpisodeBuffer(number, observations=seen, actions=taken, rewards=taken, **ends)
        )
        rows += np.column_stack([seen[:-1], taken]).tolist()
    dataset = minari.create_dataset_from_buffers("cart/rule-v0", episodes, gym.make("CartPole-v1"))
    expected = fit(pd.DataFrame(rows), 4, env="CartPole-v1").policy
    for data in ("cart/rule-v0", "minari/cart/rule-v0", dataset):
        assert fit(data, env="CartPole-v1").policy == expected
    # 30% of the rows would be 12, but whole episodes are held out.
    assert fit(dataset, "actions", holdout=0.3).held_out["rows"] == 10
    with pytest.raises(InputError, match="minari download cart/other-v0"):
        fit("cart/other-v0")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_a_minari_dataset_gives_its_masks_and_its_heads(monkeypatch, tmp_path):
    import minari
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    rng = np.random.default_rng(0)
    seen, never = rng.normal(size=(41, 2)).astype("f4"), np.zeros(40, bool)
    masks = np.column_stack([np.ones(41, "i1"), rng.integers(2, size=41, dtype="i1")])

    def dataset(name, space, actions, **more):
        ends = {"rewards": 1.0 * never, "terminations": never, "truncations": ~never}
        episode = EpisodeBuffer(0, observations=seen, actions=actions, **ends, **more)
        spaces = {"action_space": space, "observation_space": gym.spaces.Box(-9, 9, (2,))}
        return minari.create_dataset_from_buffers(name, [episode], **spaces)

    game = dataset("game-v0", gym.spaces.Discrete(2), masks[:-1, 1], infos={"action_mask": masks})
    assert fit(game, action_mask=True).policy.graph.leaves.preferences == [(1,)]
    plant = dataset("plant-v0", gym.spaces.MultiBinary(2), (seen[:-1] > 0).astype("i1"))
    assert fit(plant).policy.act([2, -2]) == {"action_0": 1, "action_1": 0}


@pytest.mark.parametrize("name", ["a.parquet", "a.xlsx", "a.npz"])
def test_a_damaged_or_missing_file_is_named(name):
    with pytest.raises(InputError, match=f"Cannot read {name}: No such file"):
        fit(name)
    Path(name).write_text("a,action\n1,x\n")
    with pytest.raises(InputError, match=f"{name} is damaged, or is not a"):
        fit(name)


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        (",t,action\n1,10,2.5\n2,20,1.5\nTotal,30,4\n", [2, 3]),
        (",t,action\n1,10,2.5\n2,20,1.5\nTotal,30,4\nAverage,15,2\n", [2, 3]),
        ("t,action\n10,on\n20,off\nSumme:,\n", [2, 3]),
        (
            "site,t,action\na,1,on\na,2,off\nSubtotal,3,\nb,4,on\nb,5,on\nSubtotal,9,\n",
            [2, 3, 5, 6],
        ),
        ("site,t,action\na,1,2\nb,2,3\nc,2,3\nTotal,5,8\nAverage,1.67,2.67\n", [2, 3, 4]),
        ("t;action\n1,5;2\n2,5;3\n3,5;4\n7,5;9\n", [2, 3, 4]),
        ("fee,t,action\ntotal,1,on\npart,2,off\ntotal,4,on\n", [2, 3, 4]),
        ("t,action\n1,0\n2,1\n3,0\n6,1\n", [2, 3, 4, 5]),
    ],
)
def test_totals_are_left_out_with_a_note_and_rows_that_resemble_them_are_not(text, kept):
    table = load_table(csv(text), holding=["action"])
    assert list(table.rows) == kept
    assert any("totals" in note for note in table.notes) == (len(kept) < text.count("\n") - 1)


def test_a_sheet_of_nothing_but_totals_is_refused():
    with pytest.raises(InputError, match="no rows under its header but totals"):
        fit(csv("site,t,action\n,,\nTotal,0,\n"))


def test_a_total_in_a_frames_index_is_left_out():
    assert fit(pd.concat([LOG, LOG.mean().to_frame("mean").T])).training["rows"] == len(LOG)


def test_a_header_of_numbers_is_the_first_row():
    result = fit(csv("0,1,2\n0.5,no,1\n1,no,1\n1,yes,2\n"), "2")
    assert (result.policy.schema.column_names, result.training["rows"]) == (["0", "1"], 3)
    with pytest.raises(InputError, match="no header"):
        fit(csv("0.5,no,1\n2.5,yes,2\n3.5,no,1\n"), "2")


def test_a_row_of_units_names_the_units():
    result = fit(csv("temp,rate,action\n[°C],1/s,kW\n1,5,0.5\n9,6,1.5\n"))
    assert [feature.unit for feature in result.policy.schema.features] == ["°C", "1/s"]
    assert result.policy.schema.actions.units == ("kW",)
    assert result.notes == ("Read row 2 as units: '°C', '1/s', 'kW'.",)


@pytest.mark.parametrize(("encoding", "name"), [("cp1251", "температура"), ("shift_jis", "温度")])
def test_another_encoding_is_asked_for_and_then_read(cli, encoding, name):
    command = "fit", csv(f"{name};action\n1;off\n9;on\n", encoding), "--target", "action"
    command += "--policy", "tnt", "--holdout", 0
    assert "--encoding" in "".join(cli(*command)[1:])
    code, out, _ = cli(*command, "--encoding", encoding, "-o", "out.json", "--json")
    assert (code, json.loads(out)["notes"]) == (0, [])
    assert tp.load("out.json").schema.column_names == [name]
    assert "no encoding 'klingon'" in cli(*command, "--encoding", "klingon")[2]


def test_text_is_categories_and_so_is_what_the_user_names():
    log = pd.DataFrame({"mode": ["eco", "boost", "None"] * 4, "gear": [3, 5] * 6})
    log["action"] = np.where(log["mode"] == "eco", "off", "on")
    policy = fit(csv(log.to_csv(index=False)), categorical="gear").policy
    mode, gear = policy.schema.features
    assert (mode.categories, gear.bounds) == (("None", "boost", "eco"), (3, 5))
    assert "mode is eco" in str(policy)
    assert [policy.act([index, 3]) for index in range(3)] == [1, 1, 0]


@pytest.mark.parametrize(
    "form", [None, "%Y-%m-%dT%H:%M:%SZ", "%d.%m.%Y %H:%M", "%m/%d/%Y %H:%M", "%d %b %Y %H:%M"]
)
def test_a_timestamp_is_a_time(form):
    times = pd.date_range("2026-01-12 23:55", periods=10, freq="min")
    log = pd.DataFrame({"time": times, "action": [0] * 5 + [1] * 5})
    result = fit(csv(log.to_csv(index=False, date_format=form)) if form else log)
    assert result.policy.graph.thresholds.tolist() == [1768262400 - 30]  # 13 January, less 30 s.
    assert "2026-01-12 23:59:30 UTC" in repr(result)
    assert "23:59:30 UTC" in to_svg(result.policy)


def test_a_long_log_also_gives_the_local_hour_and_weekday():
    times = pd.date_range("2026-03-20", periods=24 * 15, freq="h", tz="Europe/Berlin")
    log = pd.DataFrame({"time": times, "action": (times.hour >= 18) & (times.day_of_week != 6)})
    result = fit(log, max_splits=2)
    assert result.training["accuracy"] == 1
    assert "time_hour <= 17.5 or time_weekday is Sunday" in repr(result)


def test_a_time_of_day_is_in_hours():
    policy = fit(csv("t,action\n12:30 AM,0\n11:00 AM,0\n1:00 PM,1\n")).policy
    assert policy.graph.thresholds.tolist() == [12]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/02/2026", "03/02/2026"], "row 2, .* may have the day or the month first"),
        (["2026-01-30", "2026-02-30"], "row 3, .* is not a date"),
        (["[1 2]", "[1 2 3]"], "row 3, .* array of the same length"),
        (["[1 ... 9]", "[2 ... 9]"], "row 2, .* not a whole array"),
        (["n/a", "1", "2"], "row 2, .* 'n/a' is not a number"),
        ([f"{weight} kg" for weight in range(20)] * 3, "Remove any unit"),
        ([f"name {number}" for number in range(20)], "20 different texts"),
        (["eco", ""], "row 3, .* empty"),
    ],
)
def test_a_column_that_is_unclear_is_refused(cells, message):
    with pytest.raises(InputError, match=message):
        fit(csv("a,action\n" + "".join(f"{cell},{n % 2}\n" for n, cell in enumerate(cells))))


def test_decimal_cells_are_numbers_whatever_the_mark_of_text():
    frame = pd.DataFrame({"x": [Decimal("1.234"), Decimal("2.345")] * 4, "action": [0, 1] * 4})
    policy = fit(frame, decimal=",").policy
    assert [policy.act([x]) for x in (1.234, 2.345)] == [0, 1]
