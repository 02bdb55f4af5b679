import json
import shlex
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import treepolicy as tp
from tests.search import quizzes
from tests.search.quizzes import Quiz, bloated_quiz_policy
from treepolicy.policy import TreeController
from treepolicy.rollouts.play import play

QUICK = ("--env", f"{quizzes.__file__}:Quiz", "-n", 10_000, "--workers", 1, "-q")


@pytest.fixture(autouse=True)
def _bloated(_in_scratch_folder):
    bloated_quiz_policy().save("big.json")


@pytest.mark.slow
def test_the_saved_policy_holds_its_test_result_and_a_command_that_makes_it_again(cli):
    code, out, _ = cli("simplify", "big.json", "-o", "small.json", "--seed", 3, "--json", *QUICK)
    summary, saved = json.loads(out), tp.load("small.json")
    test = play(TreeController(saved), Quiz(), range(50_000, 50_100))
    assert code == 0
    assert summary["mean_return"] == saved.provenance.result.mean_return == test.mean
    assert (summary["episodes"], summary["n_splits"], summary["before"]["n_splits"]) == (100, 1, 3)

    (command,) = saved.provenance.commands
    Path("small.json").unlink()
    assert cli(*shlex.split(command)[1:], *QUICK)[0] == 0
    assert tp.load("small.json") == saved


@pytest.mark.slow
def test_the_test_episodes_can_be_left_unseen(cli):
    flags = ("--no-test", "--json", *QUICK, "-n", "1e4")
    code, out, _ = cli("simplify", "big.json", "-o", "small.json", *flags)
    saved = tp.load("small.json")
    assert (code, json.loads(out)["episodes"], saved.provenance.result) == (0, 0, None)
    assert "-n 10000 --no-test" in saved.provenance.commands[-1]


@pytest.mark.slow
def test_an_unmet_goal_is_said_plainly(cli):
    code, out, _ = cli("simplify", "big.json", "-o", "small.json", "--min-return", 11, *QUICK)
    assert code == 1 and "The goal was not met" in out
    assert "below 11" in out
    assert tp.load("small.json").provenance.result.mean_return > 9


@pytest.mark.slow
def test_the_frontier_is_saved_and_plotted_with_intervals():
    result = tp.simplify(
        "big.json", "small.json", env=Quiz, frontier=True, n_timesteps=20_000, workers=1, quiet=True
    )
    points = result.to_dict()["frontier"]
    assert {point["n_splits"] for point in points} >= {1, 3}
    assert points[-1]["n_terms"] <= 1
    for point in points:
        assert tp.load(point["path"]).n_terms == point["n_terms"]
    assert result.policy in [scored.policy for scored in result.frontier]
    assert Path("small-frontier/frontier.png").read_bytes().startswith(b"\x89PNG")

    drawn = [one for lines in result.plot().axes[0].collections for one in lines.get_segments()]
    expected = [
        [[point["n_terms"], end] for end in point["validation"]["interval"]]
        for point in sorted(points, key=lambda point: (point["n_terms"], point["n_splits"]))
    ]
    assert np.allclose(drawn, expected)


def simplify(policy, out, **options):
    return tp.simplify(policy, out, env=Quiz, n_timesteps=10_000, workers=1, quiet=True, **options)


def press_ctrl_c_once_smaller(round):
    if round.n_splits == 1:
        raise KeyboardInterrupt


@pytest.mark.slow
def test_ctrl_c_keeps_the_best_so_far_and_claims_nothing_unchecked():
    def interrupt(round):
        assert tp.load("small.json") == round.policy  # On disk, should the process be killed.
        press_ctrl_c_once_smaller(round)

    result = simplify("big.json", "small.json", callback=interrupt, require="mean return >= 1")
    data = result.to_dict()
    assert (result.exit_code, data["goal_met"], data["requirements_met"]) == (130, None, None)
    assert "Interrupted" in str(result) and tp.load("small.json").n_splits == 1


@pytest.mark.slow
def test_a_search_in_place_resumes_from_its_original():
    whole = simplify("big.json", "whole.json", test=False)
    assert simplify("big.json", "big.json", callback=press_ctrl_c_once_smaller).interrupted
    assert tp.load("big.json").n_splits == 1
    resumed = simplify("big.json", "big.json", test=False)
    assert resumed.original == bloated_quiz_policy() and resumed.outcome.resumed_steps
    assert tp.load("big.json") == whole.policy
    assert sorted(file.name for file in Path().iterdir()) == ["big.json", "whole.json"]


@pytest.mark.slow
def test_a_file_that_was_replaced_after_an_interruption_is_taken_as_it_is():
    simplify("big.json", "big.json", callback=press_ctrl_c_once_smaller)
    (other := quizzes.quiz_policy([[1, 0, 0, 0]], [0.0])).save("big.json")
    assert simplify("big.json", "big.json", callback=lambda round: False).original == other


def test_a_second_command_on_the_same_output_is_refused_at_once():
    def compete(round):
        with ThreadPoolExecutor(1) as pool:
            refusals.append(pool.submit(simplify, "big.json", "small.json").exception())
        return False

    refusals = []
    first = simplify("big.json", "small.json", callback=compete, test=False)
    assert "Another command is writing" in str(refusals[0])
    assert tp.load("small.json") == first.policy


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--polish-only", "--max-splits", 1), "keep the structure"),
        (("--max-terms-per-split", 0), "max_terms_per_split"),
        (("--tolerance", 5), "less than 1"),
        (("--min-return", "nan"), "finite"),
        (("--workers", 0), "at least 1"),
        (("-o", "small.svg"), "ends in .json"),
        (("-o", "big.json/small.json"), "Cannot write"),
        (("--env", "CartPole-v2"), "CartPole-v1"),
    ],
)
def test_a_mistake_is_refused_before_any_work(cli, arguments, message):
    code, _, error = cli("simplify", "big.json", "-o", "small.json", *QUICK, *arguments)
    assert code == 2
    assert message in error
    assert not Path("small.json").exists()


@pytest.mark.slow
def test_a_new_frontier_removes_the_earlier_one_but_nothing_of_the_users():
    def files_of(result):
        return [Path(point["path"]) for point in result.to_dict()["frontier"]]

    largest, edited, *_ = files_of(simplify("big.json", "small.json", frontier=True, test=False))
    (copy := largest.with_name("9-splits-9-terms.json")).write_bytes(largest.read_bytes())
    edited.write_text(content := edited.read_text() + "\n")
    tp.from_rules("action = 0", Quiz).save("constant.json")
    new = files_of(simplify("constant.json", "small.json", frontier=True, max_splits=0, test=False))
    assert largest not in new and edited.read_text() == content
    assert set(largest.parent.glob("*.json")) == {*new, copy, edited}
