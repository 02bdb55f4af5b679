import json
import math
import pickle
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from treepolicy.errors import InputError
from treepolicy.policy import DiscreteActions, Feature, Schema
from treepolicy.verification.requirements.evidence import Evidence
from treepolicy.verification.requirements.reading import read_requirements
from treepolicy.verification.requirements.scenarios import Scenario

SCHEMA = Schema(
    (Feature("running", kind="flag"), Feature("tank"), Feature("air temperature")),
    DiscreteActions.named(["off", "on"]),
)
FILE = """\
"no trip": when tank > 58     # A claim.
    then action == off
require trip:sum == 0         # In every episode.
"wear # 1": require mean starts_per_day:sum <= 2.5
require 95% return >= -4
vary litres: 150, 300
vary sensor tank bias: -2, 0, 2
vary sensor "air temperature" noise: 1.5
"""


def read(text=None, **given):
    if text is not None:
        Path("needs.txt").write_bytes(text.encode())
    return read_requirements(SCHEMA, requirements=text and "needs.txt", **given)


def limit(text):
    return read(require=[text]).limits[0]


@pytest.mark.parametrize(
    "text", [FILE, "\ufeff" + FILE.replace("\n", "\r\n").replace("-", "−").replace("<=", "≤")]
)
def test_a_file_and_its_lines_read_alike(text):
    found = read(text)
    assert [claim.name for claim in found.claims] == ["no trip"]
    assert [(x.measure, x.over, x.share, x.low, x.high) for x in found.limits] == [
        ("trip:sum", "every", 1, 0, 0),
        ("starts_per_day:sum", "mean", 1, -math.inf, 2.5),
        ("return", "share", 0.95, -4, math.inf),
    ]
    name = "litres 150, tank bias -2, air temperature noise 1.5"
    assert len(found.scenarios) == 6
    first = found.scenarios[0]
    assert (first.name, first.env_kwargs) == (name, {"litres": 150})
    assert (first.by_place("bias"), first.by_place("noise")) == ({1: -2}, {2: 1.5})
    assert read(recorded=found.lines) == found == pickle.loads(pickle.dumps(found))


def test_a_file_replaces_what_is_recorded_and_flags_add_to_it():
    assert not read() and read().scenarios == (Scenario(),)
    recorded = ["require return > 0", "vary bias: 0, 2"]
    assert read("always tank > 0", recorded=recorded).lines == ("always tank > 0",)
    found = read(
        recorded=recorded,
        require=["return > 0", "mean a/b:max < 1", "when running then action == on"],
        vary=["bias:-2,2.0", "sensor tank bias:1", "mode:eco,'on',None,1e-5,[1,2]"],
    )
    assert found.lines[:2] == ("require return > 0", "vary bias: 0, 2, -2")
    assert (len(found.claims), [x.measure for x in found.limits]) == (1, ["return", "a/b:max"])
    assert [s.env_kwargs["mode"] for s in found.scenarios[:5]] == ["eco", "on", None, 1e-5, [1, 2]]
    assert read(recorded=found.lines).scenarios == found.scenarios


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("require trip == 0", "'trip:sum'"),
        ("require trip:summ == 0", "Did you mean 'sum'"),
        ("require trip:sum = 0", "write =="),
        ("require return >= 2,5", "decimal point"),
        ("require return > 1 and return < 2", "one measure"),
        ("require 120% return > 0", "at most 100%"),
        ("require 0.95 return > 0", "share such as 95%"),
        ("require 3 < return < 2", "no value"),
        ("require", "one measure"),
        ("requires return > 0", "'require'"),
        ("vary bias -2, 2", "ARGUMENT: VALUE"),
        ("vary bias:", "list the values"),
        ("vary bias: -2 0 2", "commas"),
        ("vary bias: 0,5, 1,5", "decimal point"),
        ("vary sensor tnak bias: 1", "Did you mean 'tank'"),
        ("vary sensor running bias: 1", "flag"),
        ("vary sensor tank noise: -1", "negative"),
        ("vary ua: 1.3 to 0.7", "lower number to a higher"),
        ("vary ua: 0.7..1.3", "LOW to HIGH"),
        ("vary ua: 0.7–1.3", "LOW to HIGH"),
        ("vary sensor tank fault: broken", "none, stuck or lost"),
        ("vary sensor tank delay: 1", "actuator ACTION delay"),
        ("vary actuator action delay: 0.5", "whole number"),
        ("vary actuator valve delay: 1", "no actuator 'valve'"),
        ("fallback action = of", "Did you mean 'off'"),
        ("when tnak > 1 then action == off", "Did you mean 'tank'"),
    ],
)
def test_a_mistake_names_its_line_and_cause(line, message):
    with pytest.raises(InputError, match=f"needs.txt, line 3,.*{message}"):
        read(f"require return > 0\n\n{line}\n")


def test_every_line_takes_the_numbers_and_titles_of_rules():
    found = read(
        "const most = 2 * 50\nrequire -most <= t:max < most / 4\nvary ua: 1 / 2 to most\n"
        "vary mass: most, 3\nfallback action = off\n",
        require=['e"a \\"claim\\"": when tank > most then action == off', "fallback on"],
        vary=["ua: 200, 300", "ua: 400 to 500"],
    )
    assert (found.limits[0].low, found.limits[0].high, found.fallback) == (-100, 25, (1,))
    assert found.scenarios[0].name == "ua 0.5 to 100, mass 100.0"
    assert found.claims[0].name == 'a "claim"' and read(recorded=found.lines) == found


def test_an_empty_file_and_too_many_scenarios_are_refused():
    with pytest.raises(InputError, match="no claim or limit"):
        read("# Nothing yet.")
    with pytest.raises(InputError, match="512 scenarios; the limit is 256"):
        read(vary=[f"k{i}:0,1" for i in range(9)])


@pytest.mark.parametrize(
    "text", ["v < 0", "v <= 0", "v > 1", "v >= 1", "v == 1", "0 < v <= 1", "1 > v", "2 >= v > 0"]
)
def test_a_shortfall_is_positive_where_python_says_false(text):
    values = [-1, -5e-324, 0, 5e-324, 1, 1 + 2e-16, 2, 3, math.nan]
    broken = limit(text.replace("v", "return")).shortfall(values) > 0
    assert broken.tolist() == [not eval(text, {"v": value}) for value in values]


def test_evidence_for_every_episode_and_for_a_share():
    clear = Evidence.of(limit("trip:sum == 0"), np.zeros(300), range(300))
    assert clear.is_met and "0 of 300 episodes; below 1% with 95% confidence" in str(clear)
    values, seeds = np.arange(100.0), range(500, 600)
    found = Evidence.of(limit("93% return >= 7"), values, seeds)
    assert (found.n_broken, found.worst, found.worst_seed) == (7, 0, 500)
    assert stats.binom.cdf(7, 100, found.broken_share_bound) == pytest.approx(0.05)
    assert "Worst: 60.00001, at seed 1" in str(Evidence.of(limit("t:max <= 60"), [60.00001], [1]))


def test_evidence_for_a_mean():
    values = [1.0, 2.0, 4.0]
    found = Evidence.of(limit("mean return <= 2.5"), values, [7, 8, 9])
    assert (found.status, found.worst_seed) == ("undecided", 9)
    assert found.mean_interval == pytest.approx(stats.ttest_1samp(values, 0).confidence_interval())
    assert Evidence.of(limit("mean return <= 0.1"), [0.1] * 30, range(30)).is_met
    one = Evidence.of(limit("mean return <= 2.5"), [1], [7])
    assert json.loads(json.dumps(one.to_dict(), allow_nan=False))["met"] is None
    with pytest.raises(InputError, match="seed 8, 'k:sum' has no finite value"):
        Evidence.of(limit("mean k:sum <= 2.5"), [1, math.nan], [7, 8])


@pytest.mark.parametrize("n_broken", [0, 1, 4, 5, 10, 15, 16, 40])
def test_a_share_is_decided_as_an_exact_binomial_test_decides(n_broken):
    found = Evidence.of(limit("90% return > 0"), np.arange(100) >= n_broken, range(100))
    less, more = (stats.binomtest(n_broken, 100, 0.1, side).pvalue for side in ("less", "greater"))
    assert found.status == ("met" if less < 0.05 else "broken" if more < 0.05 else "undecided")


def test_a_high_share_needs_many_episodes():
    found = Evidence.of(limit("99.9% return > 0"), np.ones(5), range(5))
    fewest = math.log(0.05) / math.log(0.999)
    assert found.status == "undecided" and fewest <= found.episodes_needed <= 1.1 * fewest + 1


@pytest.mark.parametrize("text", ["mean return <= 0", "mean -5 < return < 0", "mean return >= 0"])
def test_a_mean_on_its_limit_is_seldom_decided_and_one_off_it_rightly(text):
    rng, asked = np.random.default_rng(0), limit(text)

    def statuses(mean):
        samples = rng.normal(mean, size=(200, 40))
        return [Evidence.of(asked, values, range(40)).status for values in samples]

    assert statuses(0).count("undecided") >= 180
    inside = 1 if ">" in text else -1
    assert (set(statuses(inside)), set(statuses(-inside))) == ({"met"}, {"broken"})


@pytest.mark.parametrize(
    ("line", "values", "is_kept"),
    [
        ("a:sum + 2 * b/c:max <= 9", [9, 8], [True, True]),
        ("abs(return) < 2", [3, 1], [False, True]),
        ("0.5 <= max(a:sum, return) / b/c:max <= 1", [0.25, 2], [False, False]),
        ("a:sum >= b/c:max - 1", [-2, 3], [False, True]),
        ("2 > sqrt(a:sum)", [1, 2], [True, False]),
    ],
)
def test_a_limit_may_be_on_a_formula_of_measures(line, values, is_kept):
    measures = {"return": [-3.0, 1.0], "a:sum": [1.0, 4.0], "b/c:max": [4.0, 2.0]}
    found = pickle.loads(pickle.dumps(limit(line)))
    assert found.values(measures).tolist() == values
    assert (found.shortfall(values) <= 0).tolist() == is_kept


def test_a_formula_without_a_value_is_never_taken_as_kept():
    with pytest.raises(InputError, match="cannot be judged"):
        limit("min(1, return / a:sum) <= 5").values({"return": [0.0], "a:sum": [0.0]})
    with pytest.raises(InputError, match="no earlier step"):
        limit("change(a:sum) < 1")
    with pytest.raises(InputError, match="no constant 'limt'"):
        limit("a:sum < limt")


@pytest.mark.parametrize(
    "key", ["%cpu", "(a)", "f(a:b)", "f(a", "a!", ":a", "-a", "a,b", "a:sum+b"]
)
@pytest.mark.parametrize("line", ["{}:sum <= 3", "95%{}:sum<3 # (why)", "mean 0 < {}:sum"])
def test_a_key_that_stands_alone_may_hold_any_symbol(key, line):
    (found,) = read(recorded=[f"require {line.format(key)}"]).limits
    assert found.reads == (f"{key}:sum",)


@pytest.mark.parametrize(
    ("formula", "value"),
    [
        ("(a:sum + 1)/p(kW):max", 3.5),
        ("max(1,a:sum,p(kW):max)", 6),
        ("-abs(a:sum) -p(kW):max", -8),
        ("(a:sum > 3) + (p(kW):max > 3)", 1),
        ("a:sum + # Both count.\n  p(kW):max", 8),
        ("min(\n  a:sum,\n  p(kW):max\n)", 2),
    ],
)
def test_a_formula_may_be_tight_or_take_several_lines(formula, value):
    needs = read(f"require {formula} <= 1")
    assert needs.limits[0].values({"a:sum": [6.0], "p(kW):max": [2.0]}) == [value]
    assert read(recorded=needs.stored_lines).limits == needs.limits


def test_a_key_may_start_with_a_keyword_or_have_a_typeset_dash():
    assert limit("fallback/used:sum <= 3").measure == "fallback/used:sum"
    assert limit("const\u2013cost:sum <= 3").measure == "const-cost:sum"
