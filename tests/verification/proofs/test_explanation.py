import treepolicy as tp


def test_a_value_is_printed_with_enough_digits_to_differ_from_its_threshold():
    policy = tp.from_rules("input t\nactions a, b\nif t > 1700000000: a\nelse: b")
    assert "1700000001, above 1700000000" in str(tp.explain(policy, [1700000001]))


def test_a_signal_that_is_given_need_not_be_computable():
    policy = tp.from_rules("input b\nsignal q = 1 / b\nactions no, yes\nif q > 1: yes\nelse: no")
    assert tp.explain(policy, "q=2").action_name == "yes"


def test_a_value_is_never_said_to_differ_from_a_threshold_that_reads_the_same():
    rules = "input x as float32\nactions off, on\nif x > {}: on\nelse: off"
    assert "exactly 0.3, and a tie" in str(tp.explain(tp.from_rules(rules.format(0.3)), obs=[0.3]))
    close = tp.explain(tp.from_rules(rules.format(1234564.875)), obs=[1234565.25])
    assert "that is 1234565.2, above 1234564.9" in str(close)
