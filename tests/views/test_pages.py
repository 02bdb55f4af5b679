"""Both pages, in headless Chromium."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import treepolicy as tp
from tests.policies import AWKWARD_NAMES, cartpole_policy, random_graph
from tests.walk import Noise, Walk, awkward_policy, homing_policy
from treepolicy.graph.rules import format_rules

pytestmark = pytest.mark.slow

INJECTION = "</script><img id=injected src=x>"


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api", reason="playwright is not installed")
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("there is no chromium on the PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium)


@pytest.fixture
def visit(browser):
    """Opens a file. The test fails if its script does, or if it asks for anything else."""
    tab, problems = browser.new_page(offline=True), []
    tab.set_default_timeout(60_000)

    def open_file(path):
        url = Path(path).resolve().as_uri()
        tab.on("pageerror", problems.append)
        tab.on("request", lambda request: request.url == url or problems.append(request.url))
        tab.goto(url)
        return tab

    yield open_file
    tab.close()
    assert problems == []


def noise_policy(continuous):
    rng = np.random.default_rng(3)
    graph = random_graph(rng, 9, 9, 2 if continuous else 9, linear=continuous, shared=True)
    return awkward_policy(graph, continuous)


def lit(tab):
    return set(tab.eval_on_selector_all("#picture .active", "all => all.map(one => one.id)"))


@pytest.mark.parametrize("continuous", [False, True])
def test_scrubbing_lights_the_path_that_explain_gives(visit, continuous):
    policy, env = noise_policy(continuous), Noise(continuous)
    tab = visit(tp.replay(policy, "replay.html", env, seed=7))
    observations = [env.reset(seed=7)[0]] + [env.step(None)[0] for _ in range(39)]
    paths = set()
    for step in (*range(39, 0, -5), 0):
        tab.fill("#scrubber", str(step))
        why = tp.explain(policy, observations[step])
        edges = {f"edge-{s.node}-{'yes' if s.answer else 'no'}" for s in why.steps}
        assert lit(tab) == {f"node-{node}" for node in why.path} | edges
        shown = [text.split() for text in tab.locator("#path .value").all_text_contents()]
        expected = [number for s in why.steps for number in (s.value, s.threshold)]
        assert [float(n) for row in shown for n in row[::2]] == pytest.approx(expected, rel=1e-3)
        paths.add(why.path)
    assert len(paths) > 2

    assert tab.locator("#features .name").all_text_contents() == list(AWKWARD_NAMES)
    assert tab.locator("#features .curve").count() == len(AWKWARD_NAMES)
    assert all(name in tab.text_content("#picture") for name in AWKWARD_NAMES)
    assert (why.action_name or AWKWARD_NAMES[-1]) in tab.text_content("#action")


def test_the_keyboard_and_the_timeline_move_through_the_episode(visit):
    # From 4, the leaf changes at step 4 and at every step after it.
    tab = visit(tp.replay(homing_policy(), "replay.html", Walk(length=20), seed=4))
    keys = ["ArrowLeft", "]", "[", "Shift+ArrowRight", "ArrowLeft", "End", "ArrowRight", "Home"]
    visited = [tab.keyboard.press(key) or int(tab.text_content("#step")) for key in keys]
    assert visited == [0, 4, 3, 13, 12, 19, 19, 0]
    assert tab.locator("#lanes .value").all_text_contents() == ["60.0%", "40.0%", "-3", "-3"]

    lane = tab.locator(".lane").first
    lane.click(position={"x": 0.52 * lane.bounding_box()["width"], "y": 5})
    assert tab.text_content("#step") == "10"
    tab.keyboard.press("Space")
    tab.wait_for_function("document.getElementById('play').textContent === 'Play'")
    assert tab.text_content("#step") == "19"


def test_a_notebook_frame_shows_the_rendered_episode(visit):
    page = tp.replay(cartpole_policy(), max_episode_steps=12)
    Path("notebook.html").write_text("<meta charset=utf-8>" + page._repr_html_(), encoding="utf-8")
    inner = visit("notebook.html").frame_locator("iframe")
    first = inner.locator("#frame").get_attribute("src")
    inner.locator("#scrubber").fill("11")
    assert inner.locator("#frame").get_attribute("src") != first
    assert inner.locator("#frame").evaluate("i => i.decode().then(() => i.naturalWidth)") == 600


def test_the_report_keeps_names_as_text(visit):
    made = {"method": INJECTION, "teacher": INJECTION, "commands": (INJECTION,)}
    policy = noise_policy(continuous=False).with_provenance(**made)
    baselines = dict.fromkeys(AWKWARD_NAMES, "random")
    page = tp.report(policy, "r.html", Noise, baselines=baselines, metrics="<x>:sum", episodes=2)
    tab = visit(page)
    for part in ("#rules .picture", "#results table", "#behaviour table"):
        assert all(name in tab.text_content(part) for name in AWKWARD_NAMES)
    assert "<x>:sum" in tab.text_content("#results thead")
    assert tab.text_content("#rules pre") == format_rules(policy, header=False)
    assert all(INJECTION in tab.text_content(p) for p in ("header", "#provenance", "#reproduce"))
    assert tab.locator("#injected, x").count() == 0
    assert tab.eval_on_selector_all("img", "all => all.map(i => i.naturalWidth > 0)") == [True] * 4
    tab.wait_for_selector(".leaf-number")
    assert tab.locator(".leaf-number").count() == policy.graph.n_leaves
    with tab.expect_download() as download:
        tab.click("a[download]")
    assert tp.load(download.value.path()) == policy
