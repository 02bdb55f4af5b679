import json
from pathlib import Path

import pytest

import treepolicy as tp
from tests.tasks import SIGN

RULES = "param level = 0.9 from 0.5 to 1\r\n"
RULES += "if heat + price > level:  # Buy.\r\n  buy\r\nelse:\r\n  wait\r\n"
CLAIM = "when heat + price > 1.5 then action == buy"
LIMIT = "require mean return >= 1"
QUICK = {"env": SIGN, "n_timesteps": 8_000, "test_episodes": 20, "workers": 1, "quiet": True}


@pytest.fixture(autouse=True)
def _rules(_in_scratch_folder):
    Path("rules.txt").write_bytes(RULES.encode())


@pytest.mark.slow
def test_the_tuned_text_keeps_its_requirements_until_they_are_replaced():
    result = tp.tune("rules.txt", "tuned.txt", require=[CLAIM, LIMIT], **QUICK)
    tuned = RULES.replace("0.9", f"{result.parameters['level'][1]:g}")
    assert Path("tuned.txt").read_bytes() == f"{tuned}\r\n{CLAIM}\r\n{LIMIT}\r\n".encode()
    assert tp.load("tuned.txt", SIGN).provenance.requirements == (CLAIM, LIMIT)
    assert result.policy.provenance.requirements == (CLAIM, LIMIT) and result.exit_code == 0

    briefly = QUICK | {"n_timesteps": 1, "test": False}
    again = tp.tune("tuned.txt", "again.txt", **briefly)
    assert again.text.count(CLAIM) == 1 and again.to_dict()["requirements_met"] is None
    Path("other.txt").write_text(LIMIT)
    tp.tune("tuned.txt", "tuned.txt", requirements="other.txt", **briefly)
    assert tp.load("tuned.txt", SIGN).provenance.requirements == (LIMIT,)


@pytest.mark.slow
def test_a_number_that_ends_on_its_bound_is_named(cli):
    # The best level is 0, and so as low as the range allows.
    Path("rules.txt").write_text(RULES.replace("0.9", "0.5"))
    result = tp.tune("rules.txt", **QUICK)
    assert result.to_dict()["on_bounds"] == ["level"] and "on the bound" in str(result)


@pytest.mark.slow
def test_a_limit_that_no_value_keeps_exits_1(cli):
    flags = ("--env", SIGN, "-n", 2_000, "--workers", 1, "--no-test", "--json")
    code, out, _ = cli("tune", "rules.txt", "-o", "t.txt", "--require", "mean return >= 9", *flags)
    assert (code, json.loads(out)["requirements_met"]) == (1, False)


@pytest.mark.slow
def test_tuning_in_place_under_changed_requirements_leaves_rules_that_keep_to_them():
    for least, action in ((1, "wait"), (2, "buy"), (1, "wait")):
        lines = [f"const least = {least}", "require mean return >= least"]
        Path("needs.txt").write_text("\n".join([*lines, f"fallback action = {action}"]))
        briefly = QUICK | {"n_timesteps": 1, "test": False}
        result = tp.tune("rules.txt", "rules.txt", requirements="needs.txt", **briefly)
        saved = tp.load("rules.txt", SIGN)
        assert sorted(saved.provenance.requirements) == lines
        assert saved.fallback == result.policy.fallback


@pytest.mark.parametrize("name", ["level", "scale"])
def test_requirements_that_change_a_number_of_the_rules_are_refused(name):
    Path("rules.txt").write_text("const scale = 1\n" + RULES.replace("> level", "> scale * level"))
    require = [f"const {name} = 2", f"mean return >= {name}"]
    Path("needs.txt").write_text("\nrequire ".join(require))
    with pytest.raises(tp.TreePolicyError, match=f"already a .*const '{name}'"):
        tp.tune("rules.txt", "tuned.txt", requirements="needs.txt", **QUICK)
    assert not Path("tuned.txt").exists()
