"""Logs as people and programs export them."""

import unicodedata
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

import treepolicy as tp
from treepolicy.datasets.decisions import DecisionReader
from treepolicy.datasets.sources import load_table
from treepolicy.errors import InputError

TIMES = pd.date_range("2026-01-02 06:30", periods=60, freq="5h")


def read(log, target="action", **roles):
    """The table and its decisions. Text is the content of a file."""
    if isinstance(log, str):
        Path("log.csv").write_text(log, encoding="utf-8")
    table = load_table("log.csv" if isinstance(log, str) else log, holding=[target])
    return table, DecisionReader(table, [target], **roles).read(None)


def column(cells):
    return "a;action\n" + "".join(f"{cell};{'xy'[n % 2]}\n" for n, cell in enumerate(cells))


@pytest.mark.parametrize(
    "form",
    [
        "%d-%b-%y %I:%M:%S %p EST",
        "%m/%d/%Y %I:%M %p",
        "%d/%m/%Y %H:%M",
        "%m/%d/%y %H:%M",
        "%d.%m.%y %H:%M:%S",
        "%y-%m-%d %H:%M",
        "%Y-%m-%dT%H:%M:%S+00:00 London",
        "%Y-%m-%d %H:%M:%S,000",
        "%Y-%m-%d_%H:%M:%S",
        "DT#%Y-%m-%d-%H:%M:%S",
        "%Y%m%d %H%M",
        "%Y%m%dT%H%M%SZ",
        "%Y年%m月%d日 %H:%M",
        "%A, %B %d, %Y %I:%M %p",
        "%a, %d %b %Y %H:%M:%S GMT",
    ],
)
def test_dates_as_controllers_write_them(form):
    x = read(column(time.strftime(form) for time in TIMES))[1].samples.x
    assert x[:, 0].tolist() == [time.timestamp() for time in TIMES]
    assert x[:, 1].tolist() == (TIMES.hour + 0.5).tolist()


def test_an_offset_moves_the_moment_and_not_the_hour():
    x = read(column(TIMES.strftime("%Y-%m-%d %H:%M-05:30")))[1].samples.x
    assert x[0, :2].tolist() == [TIMES[0].timestamp() + 5.5 * 3600, 6.5]


def test_dates_without_a_year_and_with_midnight_as_24():
    cells = [f" 02/{day:02}  {hour:02}:00:00" for day in (1, 2, 3) for hour in range(1, 25)]
    schema, samples, _ = read(column(cells))[1]
    assert [feature.label for feature in schema.features] == ["a [d]", "a_hour [h]"]
    np.testing.assert_allclose(samples.x[:, 0], 31 + np.arange(1, 73) / 24)
    assert samples.x[:, 1].tolist() == (np.arange(1, 73) % 24).tolist()


@pytest.mark.parametrize("cells", [["1/2", "3/4"], ["gear 3", "gear 4"], ["may", "june"]])
def test_labels_that_resemble_dates_stay_labels(cells):
    assert read(column(cells))[1].schema.features[0].categories == tuple(sorted(cells))


def test_percentages_are_numbers_with_their_unit():
    schema, samples, _ = read("load;action\n12,5 %;0\n100%;5%\n%7;45%\n")[1]
    assert (schema.features[0].unit, schema.actions.units) == ("%", ("%",))
    assert np.hstack([samples.x, samples.targets]).tolist() == [[12.5, 0], [100, 5], [7, 45]]
    with pytest.raises(InputError, match=r"row 3, column 'a': '0\.3' has no % sign"):
        read(column(["45%", "0.3"]))
    with pytest.raises(InputError, match="Remove any unit"):
        read("a,action\n" + "".join(f"{n},{n} kW\n" for n in range(20)))


class Car(gym.Env):
    observation_space = gym.spaces.Dict(
        speed=gym.spaces.Box(0, 100, (1,)), gap=gym.spaces.Box(0, 1, (1,))
    )
    action_space = gym.spaces.Dict(
        throttle=gym.spaces.Box(0, 1, (1,)), brake=gym.spaces.Box(0, 100, (1,))
    )

    def reset(self, *, seed=None, options=None):
        return {"speed": np.zeros(1, "f4"), "gap": np.zeros(1, "f4")}, {}

    def step(self, action):
        return self.reset()[0], 0.0, True, False, {}


def test_columns_match_by_key_and_percentages_take_the_declared_scale():
    cells = {"obs_gap": "20%", "obs_speed": "50%", "action_brake": "10%", "action_throttle": "75%"}
    log = pd.DataFrame([cells] * 4)
    result = tp.fit(log, ["action_brake", "action_throttle"], "tnt", max_splits=0, env=Car)
    action = result.policy.act(Car().reset()[0])
    assert (action["throttle"].item(), action["brake"].item()) == pytest.approx((0.75, 10))
    assert [note for note in result.notes if "obs_" in note] == [
        "Read the percentages of 'obs_gap' as fractions."
    ]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("env", [Car, None])
def test_a_minari_dict_action_keeps_its_keys(monkeypatch, tmp_path, env):
    import minari
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    seen = {key: np.linspace(0, 1, 9, dtype="f4")[:, None] for key in ("speed", "gap")}
    taken = {"throttle": np.full((8, 1), 0.75, "f4"), "brake": np.full((8, 1), 10, "f4")}
    ends = {"rewards": [0.0] * 8, "terminations": [False] * 8, "truncations": [True] * 8}
    episode = EpisodeBuffer(0, observations=seen, actions=taken, **ends)
    spaces = {"observation_space": Car.observation_space, "action_space": Car.action_space}
    data = minari.create_dataset_from_buffers("car-v0", [episode], **spaces)
    policy = tp.fit(data, "action", "tnt", max_splits=0, env=env).policy
    action = tp.load(policy, Car).act(Car().reset()[0])
    assert (action["throttle"].item(), action["brake"].item()) == pytest.approx((0.75, 10))


def test_spellings_of_one_label_are_one_label():
    labels = [
        "Kühlen",
        "Kühlen",
        unicodedata.normalize("NFD", "Kühlen"),
        "KÜHLEN ",
        "ｏｆｆ",
        "off",
        "off",
    ]
    table, (schema, samples, _) = read(pd.DataFrame({"mode": labels, "action": labels}))
    assert schema.features[0].categories == schema.actions.names == ("Kühlen", "off")
    assert samples.x[:, 1].tolist() == samples.targets[:, 1].tolist() == [0, 0, 0, 0, 1, 1, 1]
    assert any("'KÜHLEN'" in note for note in table.notes)


EPISODE, STEP = np.divmod(np.arange(20), 5)


@pytest.mark.parametrize(
    ("columns", "roles"),
    [
        ({"episode": EPISODE}, {}),
        ({"Episode ID": EPISODE.astype(str)}, {"ignored": ["episode id"]}),
        ({"run": 7 * EPISODE}, {}),
        ({"step": STEP}, {}),
        ({"terminated": (STEP == 4) & (EPISODE < 2), "truncated": (STEP == 4) & (EPISODE > 1)}, {}),
        ({"episode_starts": STEP == 0}, {}),
    ],
)
def test_the_rows_of_an_episode_are_held_out_together(columns, roles):
    log = pd.DataFrame({"x": range(20), "action": STEP % 2} | columns)
    schema, _, groups = read(log, **roles)[1]
    assert groups.tolist() == EPISODE.tolist()
    assert not {"episode", "Episode ID", "run"} & set(schema.column_names)


def test_a_frames_index_may_number_the_episodes():
    episodes = [pd.DataFrame({"x": range(5), "action": [*"xyxyx"]})] * 4
    schema, _, groups = read(pd.concat(episodes, keys=range(4), names=["episode", None]))[1]
    assert (schema.column_names, groups.tolist()) == (["x"], EPISODE.tolist())


def test_a_feature_that_resembles_an_episode_stays_a_feature():
    log = pd.DataFrame({"run": STEP % 2, "done": STEP > 1, "action": EPISODE})
    schema, _, groups = read(log)[1]
    assert (schema.column_names, groups.tolist()) == (["run", "done"], list(range(20)))


@pytest.mark.parametrize(
    "log",
    [
        pd.DataFrame({"a": [1.5, 2.5, 3.5, 7.5], "b": [2, 3, 4, 9], "action": [1, 1, 2, 4]}),
        pd.DataFrame({"a": [1, 2, 3, 4], "action": [*"xyxy"]}, ["BP", "Eni", "Esso", "Total"]),
        "a,b,action\n1,2,1\n2,3,1\n3,4,2\n6,9,4\n",
        "a,b,action\n1.5,2,on\n2.5,3,off\n3.5,4,on\n7.5,9,off\n",
        "rating,a,action\ngood,1,on\npoor,2,off\ngood,5,on\naverage,4,off\n",
        "fee,a,action\npart,1,0\npart,2,0\ntotal,3,0\ntotal,8,1\n",
        "a,action\n1,min\n2,max\n3,min\n6,sum\n",
    ],
)
def test_no_real_row_is_dropped_as_a_total(log):
    assert len(read(log)[1].samples.x) == 4


def test_a_typed_column_is_read_by_its_type():
    log = pd.DataFrame(
        {
            "single": np.float32([0.1, 0.2]),
            "count": pd.array([1, 2**53], "Int64"),
            "flag": [True, False],
            "wait": pd.to_timedelta([1.5, 60], "s"),
            "day": TIMES[:2].date,
            "gear": pd.Categorical([3, 5]),
            "vector": [np.float32([0.1, 2]), np.float32([3, 4])],
            "action": [True, False],
        }
    )
    schema, samples, _ = read(log)[1]
    first, day = float(np.float32(0.1)), TIMES[0].normalize().timestamp()
    assert samples.x[0].tolist() == [first, 1, 1, 1.5, day, 1, 0, 0, first, 2]
    assert schema.actions.names == ("False", "True")


MEASURED = np.random.default_rng(0).uniform(0, 50, 150).round(2).tolist()


@pytest.mark.parametrize(("mark", "thousands"), [(".", ","), (",", ".")])
@pytest.mark.parametrize("foot", ["", "\n\nTotal;;;\n"])
def test_measurements_show_the_decimal_mark_and_labels_keep_their_spelling(mark, thousands, foot):
    rows = (
        f"{value};1_500;{('1.1', '1.10')[n % 2]};{'xy'[n % 2]}\n".replace(".", mark)
        for n, value in enumerate(MEASURED)
    )
    text = 'Plant 4; "east;\nwing"\n\nt;load;version;action\n' + "".join(rows) + foot
    Path("log.csv").write_text(text.replace("_", thousands))
    table = load_table("log.csv", holding=["action"])
    table.categorical.append("version")
    schema, samples, _ = DecisionReader(table, ["action"]).read(None)
    assert samples.x[:, :2].tolist() == [[value, 1500] for value in MEASURED]
    assert schema.features[2].categories == (f"1{mark}1", f"1{mark}10")
    assert list(table.rows) == list(range(4, 154))


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ("x,nan", "row 153, column 'a': 'nan' is not a number"),
        ("x,1e999", "row 153, column 'a': .* is too large"),
        ("x,", "row 153, column 'a': the cell is empty"),
        ("x", "row 153 ends before column 'a'"),
        ("x,1,5", "row 153 has 3 cells"),
        ('"x,1', "row 153: a quotation mark is never closed"),
    ],
)
def test_a_fault_far_down_a_column_of_measurements_is_placed(last, message):
    with pytest.raises(InputError, match=message):
        read("Title\naction,a\n" + "".join(f"x,{value}\n" for value in MEASURED) + last)


def test_measurements_are_typed_by_pandas_to_the_last_bit():
    values = np.random.default_rng(0).normal(size=150)
    table, decisions = read(column(map(repr, values.tolist())))
    assert table.frame["a"].dtype == np.float64
    assert decisions.samples.x[:, 0].tolist() == values.tolist()


def test_minutes_and_seconds_as_excel_shortens_a_time_are_not_read_as_hours():
    with pytest.raises(InputError, match=r"row 2, column 'a': '00:00\.5'"):
        read(column(f"{n // 6:02}:{n % 6}0.5" for n in range(60)))


@pytest.mark.parametrize(
    ("names", "group"), [(["run", None], None), ([None, "step"], None), (["pump", None], "pump")]
)
def test_an_index_tells_the_episodes_as_a_column_does(names, group):
    index = pd.MultiIndex.from_product([range(4), range(5)], names=names)
    log = pd.DataFrame({"x": np.arange(20.0), "action": np.arange(20) % 2}, index)
    schema, _, groups = read(log, group=group)[1]
    assert groups.tolist() == np.repeat(range(4), 5).tolist()
    assert [feature.name for feature in schema.features] == ["x"]


@pytest.mark.parametrize(
    ("episodes", "steps", "sums"),
    [
        ("000111000", None, "123123123"),
        ("000111000", "012012012", "123123123"),
        ("000111000", "012012345", "123123456"),
        ("010101010", None, "112233445"),
    ],
    ids=["joined", "joined, with steps", "continued", "interleaved"],
)
def test_signals_start_afresh_where_a_joined_log_repeats_an_episodes_number(episodes, steps, sums):
    log = pd.DataFrame({"episode": list(episodes), "x": 1.0, "action": np.arange(9) % 2})
    table = load_table(log.assign(step=list(steps)) if steps else log, holding=["action"])
    reader = DecisionReader(table, ["action"], ["x"])
    x = reader.read(None, {"signals": {"total": "integral(x, 0, 99)"}}).samples.x
    assert x[:, 1].tolist() == list(map(int, sums))


def test_a_column_in_another_unit_than_the_environments_is_refused():
    def fit(unit):
        rows = "".join(f"0,0,{n - 10},0,{int(n > 10)}\n" for n in range(20))
        Path("log.csv").write_text(f"a,b,c,d,action\n,,{unit},,\n{rows}")
        return tp.fit("log.csv", "action", "tnt", env="CartPole-v1", holdout=0)

    assert fit("rad").training["accuracy"] == 1
    with pytest.raises(InputError, match="'c' in deg, but the environment has it in rad"):
        fit("deg")


def fit_in(logged, declared):
    rows = "".join(f"0,0,{n - 10},0,{int(n > 10)}\n" for n in range(20))
    Path("log.csv").write_text(f"a,b,c,d,action\n,,{logged},,\n{rows}", encoding="utf-8")
    describe = {"features": ["a", "b", {"name": "c", "unit": declared}, "d"]}
    return tp.fit("log.csv", "action", "tnt", env="CartPole-v1", describe=describe, holdout=0)


@pytest.mark.parametrize(
    "pair",
    ["℃|°C", "°c|°C", "m / s|m/s", "N m|Nm", "J/kg K|J/kgK", "RPM|rpm", "KW|kW", "m/s²|m/s2"],
)
def test_another_spelling_of_the_declared_unit_is_accepted(pair):
    logged, declared = pair.split("|")
    assert fit_in(logged, declared).policy.schema.features[2].unit == declared


@pytest.mark.parametrize(
    "pair", ["MW|mW", "MWh|mWh", "kg MW|kg mW", "nm|Nm", "m s|ms", "S|s", "µS|µs", "kB|kb"]
)
def test_a_case_or_a_space_that_makes_another_unit_is_refused(pair):
    with pytest.raises(InputError, match="but the environment has it in"):
        fit_in(*pair.split("|"))


def test_durations_as_pandas_saves_them_are_seconds():
    elapsed = TIMES - TIMES[1]
    saved = pd.DataFrame({"elapsed": elapsed, "action": np.arange(60) % 2}).to_csv(index=False)
    assert read(saved)[1].samples.x[:, 0].tolist() == elapsed.total_seconds().tolist()
