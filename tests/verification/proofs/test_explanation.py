import treepolicy as tp


def test_a_value_is_printed_with_enough_digits_to_differ_from_its_threshold():
    policy = tp.from_rules("input t\nactions a, b\nif t > 1700000000: a\nelse: b")
    assert "1700000001, above 1700000000" in str(tp.explain(policy, [1700000001]))
