import pytest

import treepolicy as tp


@pytest.mark.parametrize("keyword", ["const", "Const", "CONST"])
def test_a_claim_with_a_constant_is_lost_in_whatever_case_the_keyword_is_written(keyword):
    header = f"input x\noutput u from 0 to 9\n{keyword} top = 5\nalways u <= top\n"
    result = tp.diff(tp.from_rules(header + "u = 4"), tp.from_rules(header + "u = 6"))
    assert ([claim.change for claim in result.claims], result.exit_code) == (["lost"], 1)
