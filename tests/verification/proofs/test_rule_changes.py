import treepolicy as tp
from treepolicy.verification.proofs.rule_changes import rule_changes

HEADS = """input t
outputs dict "heater" discrete, "speed" box (1)
output heater as choice (off, on)
output speed
"""


def changes(before, after):
    found = rule_changes(tp.from_rules(before), tp.from_rules(after))
    return [(c.before, c.after, c.where, *map(str, c.numbers)) for c in found]


def test_signals_are_matched_by_name():
    rules = "signal v = change(t)\nactions a, b\nif v > {}: a\nelse: b"
    before, after = "input t\n" + rules.format(1), "input t\nsignal w = -t\n" + rules.format(2)
    assert changes(before, after) == [("v > 1", "v > 2", "", "threshold: 1 -> 2")]


def test_heads_are_compared_one_by_one_or_in_their_shared_graph():
    shared = HEADS + "if t > 1:\n  heater = off\n  speed = t\nelse:\n  heater = {}\n  speed = t"
    own = HEADS + "decide heater:\n  if t > 1: off\n  else: on\ndecide speed:\n  speed = {}"
    assert changes(shared.format("on"), own.format("t")) == []
    assert changes(shared.format("on"), own.format("2 * t")) == [
        ("speed = t", "speed = 2 * t", "deciding speed", "weight of t: 1 -> 2")
    ]
    assert changes(shared.format("on"), shared.format("off")) == [
        ("heater = on", "heater = off", "t <= 1")
    ]


def test_a_later_preference_counts_unless_it_is_the_default():
    rules = "input t\nactions a, b, c\nmask required\naction = "
    assert changes(rules + "c", rules + "c, b") == [("c", "c, b", "")]
    assert changes(rules + "c", rules + "c, a") == []


def test_a_clamp_or_a_fallback_is_told_though_it_is_in_no_rule():
    before = "input t clamped -1 to 1\nactions a, b\nfallback action = a\naction = b"
    after = "input t clamped -2 to 1\nactions a, b\naction = b"
    assert changes(before, after) == [
        ("t is clamped to [-1.0, 1.0]", "t is clamped to [-2.0, 1.0]", ""),
        ("fallback a", None, ""),
    ]


def test_bounds_are_told_where_they_decide_when_the_fallback_acts():
    rules = "input t from 0 to {}\nactions a, b\n{}if t > 1: b\nelse: a"
    before, after = (rules.format(high, "fallback action = a\n") for high in (9, 5))
    told = ("t is faulty outside [0.0, 9.0]", "t is faulty outside [0.0, 5.0]", "")
    assert changes(before, after) == [told]
    assert changes(rules.format(9, ""), rules.format(5, "")) == []
