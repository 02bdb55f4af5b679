import treepolicy as tp


def test_a_value_is_printed_with_enough_digits_to_differ_from_its_threshold():
    policy = tp.from_rules("input t\nactions a, b\nif t > 1700000000: a\nelse: b")
    assert "1700000001, above 1700000000" in str(tp.explain(policy, [1700000001]))


def test_a_signal_that_is_given_need_not_be_computable():
    policy = tp.from_rules("input b\nsignal q = 1 / b\nactions no, yes\nif q > 1: yes\nelse: no")
    assert tp.explain(policy, "q=2").action_name == "yes"
