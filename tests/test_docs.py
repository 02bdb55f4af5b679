import json
import re
import shlex
import statistics
from pathlib import Path

import pytest

import treepolicy as tp

ROOT = Path(__file__).parents[1]
README = (ROOT / "README.md").read_text(encoding="utf-8")
PAGES = [page for at in ("*.md", "docs/*.md", "agents/**/*.md") for page in sorted(ROOT.glob(at))]


def blocks(language, text=README):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def commands(text):
    for line in "".join(blocks("sh", text)).replace("\\\n    ", "").splitlines():
        words = shlex.split(re.sub(r"^python -m | > \S+$", "", line), comments=True)
        if words[:1] == ["treepolicy"]:
            yield words[1:]


@pytest.mark.slow
def test_the_readmes_commands_run(cli):
    outputs = [cli(*command) for command in commands(README)]
    assert len(outputs) > 5
    assert [(code, err) for code, _, err in outputs if code] == []
    policy = tp.load("runs/CartPole-v1_auto_1")
    assert (policy.provenance.result.mean_return, policy.n_splits) == (500, 1)
    assert policy.n_terms <= 3


@pytest.mark.slow
def test_the_tutorial_leads_to_a_proved_controller_in_c(cli):
    text = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")
    Path("tank.py").write_text(blocks("python", text)[0], encoding="utf-8")
    outputs = [cli(*command) for command in commands(text)]
    assert [(code, err) for code, _, err in outputs if code] == []
    free, safe = tp.load("free"), tp.load("safe.json")
    constant = tp.evaluate("constant:0.9", "tank.py:Tank", quiet=True).mean
    assert free.provenance.result.mean_return > constant / 10
    assert safe.controller().act([5.6, 9.0]).tolist() == [0]
    assert "inflow" in Path("tank.c").read_text(encoding="utf-8")


def test_the_readmes_suite_gives_the_medians_that_were_measured():
    runs = json.loads((ROOT / "benchmarks/results/suite.json").read_text(encoding="utf-8"))

    def median(task, key):
        return statistics.median(run[key] for name, run in runs.items() if name.split()[0] == task)

    tasks = (
        "newsvendor inventory knapsack propofol cliff mountain_car blind_pole blind_pendulum flappy"
    )
    rows = re.findall(r"^\| [A-Z][^|]+ \| (\d\.\d\d) \| (\d+) \| (.*) \|$", README, re.MULTILINE)
    for task, (score, terms, rest) in zip(tasks.split(), rows, strict=True):
        assert float(score) == pytest.approx(median(task, "score"), abs=0.0051)
        assert int(terms) == median(task, "n_terms")
        plant, mean, pid, terms = map(str.strip, rest.split("|"))
        if plant:
            assert float(mean) == pytest.approx(median(plant, "on_their_seeds"), abs=0.051)
            assert float(pid) == runs[f"{plant} seed 1"]["references"][0]
            assert int(terms) == median(plant, "n_terms")


def test_the_readme_gives_each_agents_own_size_and_return():
    assert set(re.findall(r"\(agents/([\w-]+)\)", README)) == set(tp.catalog().agents)
    rows = re.findall(r"\(agents/([\w-]+)\) \| (\d+) \| (\S+) ", README)
    assert len(rows) > 10
    for name, terms, mean in rows:
        policy = tp.load(name)
        assert (int(terms), mean) == (policy.n_terms, f"{policy.provenance.result.mean_return:.1f}")


def test_the_readmes_python_runs():
    names = {}
    exec("\n".join(blocks("python")), names)
    assert names["result"].mean > 200


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_each_pages_commands_parse_and_its_links_lead_somewhere(page):
    from treepolicy.cli import build_parser

    text = page.read_text(encoding="utf-8")
    for command in commands(text):
        build_parser(command[:1]).parse_args(command)
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", text):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
