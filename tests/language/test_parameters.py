import pytest

import treepolicy as tp
from treepolicy.errors import InputError
from treepolicy.language.parameters import Parameter, parameters_of, with_values

TEXT = """\
# Grün: 51 stays in this comment.
input tank
param charge_to = 51.0 from 45 to 55   # 51 too
input running as flag
output speed from 0 to 1
param\t"the gain"=- 0.03  from -1 to 1

if tank < charge_to + 5 * running:
    speed = "the gain" * (tank - charge_to) + 51 / charge_to / 4
else:
    speed = 0
"""


def test_a_param_stands_for_its_number():
    assert parameters_of(TEXT) == [
        Parameter("charge_to", 51, 45, 55),
        Parameter("the gain", -0.03, -1, 1),
    ]
    policy = tp.from_rules(TEXT)
    assert policy.act([41, 0]) == pytest.approx(0.55)
    assert (policy.act([53, 0]), policy.act([53, 1])) == pytest.approx((0, 0.19))


@pytest.mark.parametrize(("start", "end"), [("", "\n"), ("\ufeff", "\r\n"), ("", "\r")])
def test_only_the_values_change(start, end):
    text = start + TEXT.replace("\n", end)
    changed = with_values(text, {"charge_to": 47.25, "the gain": 1e-5})
    assert changed == text.replace("= 51.0", "= 47.25").replace("=- 0.03", "=1e-5")
    assert with_values(text, {"charge_to": 51}) == text


@pytest.mark.parametrize(
    ("values", "message"),
    [({"charge_too": 50}, "Did you mean 'charge_to'"), ({"charge_to": 56}, "outside its range")],
)
def test_a_value_needs_a_param_and_its_range(values, message):
    with pytest.raises(InputError, match=message):
        with_values(TEXT, values)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("param k = 1", "line 3.*from LOW to HIGH"),
        ("param k = 3 from 0 to 2", "line 3.*outside its range"),
        ("param k = 1 from 0 to inf", "line 3.*finite"),
        ("param x = 1 from 0 to 2", "line 3.*a feature has this name"),
        ("param kk = 1 from 0 to 2", "line 3.*no rule uses.*'k'"),
        ("param k = 1 from 0 to 2\nparam k = 1 from 0 to 2", "line 4.*already"),
    ],
)
def test_a_mistake_in_a_param_is_named(line, message):
    with pytest.raises(InputError, match=message):
        tp.from_rules(f"input x\nactions a, b\n{line}\nif x > k: a\nelse: b")


def test_an_action_or_a_feature_may_be_called_param():
    assert tp.from_rules("input x\noutput param\nparam = 2 * x").act([1]) == 2
    assert tp.from_rules("input param\nactions param\nif param > 0: param\nelse: 0").act([1]) == 0


@pytest.mark.parametrize("keyword", ["const", "Const"])
def test_a_constant_cannot_hide_a_feature(keyword):
    with pytest.raises(InputError, match=r"line 3.*a feature has this name"):
        tp.from_rules(f"input x\noutput u\n{keyword} x = 5\nu = x")
