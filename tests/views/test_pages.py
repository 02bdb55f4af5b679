"""Both pages, in headless Chromium."""

import dataclasses
import io
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import treepolicy as tp
from tests.policies import AWKWARD_NAMES, cartpole_policy, random_graph
from tests.views.plants import Dial, Gated, Room, gated_policy, room_policy
from tests.walk import Noise, Walk, awkward_policy, homing_policy
from treepolicy.policy import Feature
from treepolicy.policy.printing import format_rules

pytestmark = pytest.mark.slow

PHONE, LAPTOP = {"width": 390, "height": 740}, {"width": 1280, "height": 800}
A4_TEXT = {"width": 680, "height": 1010}  # In pixels, within the margins.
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
    keys = ["ArrowLeft", "]", "[", "Shift+ArrowRight", "[", "End", "ArrowRight", "Home"]
    visited = [tab.keyboard.press(key) or int(tab.text_content("#step")) for key in keys]
    assert visited == [0, 4, 4, 14, 13, 19, 19, 0]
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


def test_a_report_with_scenarios_and_no_requirement_is_neither_met_nor_undecided(visit):
    policy = tp.from_rules("u = a", Dial)
    page = tp.report(policy, "r.html", Dial, vary="gain: 1, 2", episodes=1, stress_steps=0)
    assert (page.facts["requirements_met"], page.exit_code) == (None, 0)
    assert visit(page).text_content("#verdict b") == "None stated"


def test_the_report_keeps_names_as_text(visit):
    made = {"method": INJECTION, "teacher": INJECTION, "commands": (INJECTION,)}
    policy = noise_policy(continuous=False).with_provenance(**made)
    baselines = dict.fromkeys(AWKWARD_NAMES, "random")
    page = tp.report(policy, "r.html", Noise, baselines=baselines, metrics="<x>:sum", episodes=2)
    tab = visit(page)
    for part in ("#rules .picture", "#behaviour table"):
        assert all(name in tab.text_content(part) for name in AWKWARD_NAMES)
    # A player's name that is an absolute path loses its folder.
    players = [name.replace("C:\\new\\", "<folder>/") for name in AWKWARD_NAMES]
    assert all(name in tab.text_content("#results table") for name in players)
    assert "<x>:sum" in tab.text_content("#results thead")
    assert tab.text_content("#rules pre") == format_rules(policy, header=False)
    assert all(INJECTION in tab.text_content(p) for p in ("header", "#provenance", "#history"))
    assert tab.locator("#injected, x").count() == 0
    assert tab.eval_on_selector_all("img", "all => all.map(i => i.naturalWidth > 0)") == [True] * 4
    tab.wait_for_selector(".leaf-number")
    assert tab.locator(".scrolls .leaf-number").count() == policy.graph.n_leaves
    with tab.expect_download() as download:
        tab.click("a[download]")
    assert tp.load(download.value.path()) == policy


def step_of(tab):
    return int(tab.text_content("#step"))


def is_within(inner, outer):
    return all(
        outer[at] - 1 <= inner[at] and inner[at] + inner[size] <= outer[at] + outer[size] + 1
        for at, size in (("x", "width"), ("y", "height"))
    )


def spills_sideways(tab):
    return tab.evaluate("document.documentElement.scrollWidth > innerWidth")


def rule_text_pixels(tab, picture):
    """How high the picture's 11 pt text comes out."""
    return 11 * tab.eval_on_selector(f"{picture} svg", "svg => svg.getScreenCTM().a")


def test_a_drag_may_wander_and_selects_nothing(visit):
    tab = visit(tp.replay(homing_policy(), "replay.html", Walk(length=20), seed=4))
    lane = tab.locator(".lane").first.bounding_box()
    for drift, share, step in ((30, 0.52, 10), (-150, 0.27, 5), (60, 1.05, 19)):
        tab.mouse.move(lane["x"] + 5, lane["y"] + 5)
        tab.mouse.down()
        tab.mouse.move(lane["x"] + share * lane["width"], lane["y"] + drift, steps=3)
        tab.mouse.up()
        assert (step_of(tab), tab.evaluate("String(getSelection())")) == (step, "")
    tab.mouse.move(lane["x"] + 5, lane["y"] + 5)
    assert step_of(tab) == 19


def test_brackets_land_on_the_same_changes_and_buttons_keep_their_space(visit):
    policy = tp.from_rules("if time > 2.5 and time < 6.5: left\nelse: right", Walk)
    tab = visit(tp.replay(policy, "replay.html", Walk(length=12)))
    keys = ["]", "]", "]", "End", "[", "[", "[", "Control+Alt+]", "Alt+[", "Control+]"]
    assert [tab.keyboard.press(key) or step_of(tab) for key in keys] == [
        3,
        7,
        7,
        11,
        7,
        3,
        3,
        7,
        3,
        3,
    ]
    tab.locator("#zoom").press("Space")
    assert (tab.get_attribute("#zoom", "aria-pressed"), step_of(tab)) == ("true", 3)
    assert tab.text_content("#play") == "Play"


def test_a_phone_shows_the_scene_with_its_action_and_a_wide_timeline(visit):
    tab = visit(tp.replay(cartpole_policy(), "replay.html", max_episode_steps=4))
    tab.set_viewport_size(PHONE)
    for part in ("#frame", "#brief-action", "#forward", "#scrubber"):
        assert is_within(tab.locator(part).bounding_box(), {"x": 0, "y": 0, **PHONE})
    assert tab.locator(".lane").first.bounding_box()["width"] > 300
    assert [tab.click(name) or step_of(tab) for name in ("#forward", "#forward", "#back")] == [
        1,
        2,
        1,
    ]
    assert tab.text_content("#brief-action") == tab.text_content("#action")
    assert "before the action" in tab.text_content(".scene")
    assert not spills_sideways(tab)


@pytest.fixture(scope="module")
def big_policy():
    made = (
        "treepolicy train --env Noise-v0 " + " ".join(f"--a-long-flag-{n} 1" for n in range(20)),
    )
    graph = random_graph(np.random.default_rng(0), 25, 9, 9)
    return awkward_policy(graph).with_provenance(commands=made)


def test_a_big_graph_is_legible_follows_the_leaf_and_scrolls_by_keyboard(visit, big_policy):
    tab = visit(tp.replay(big_policy, "replay.html", Noise))
    tab.wait_for_selector("#picture.zoomed")
    assert rule_text_pixels(tab, "#picture") >= 9
    places = set()
    for step in range(6):
        tab.fill("#scrubber", str(step))
        leaf = tab.locator(f"#node-{25 + int(tab.text_content('#leaf').split()[1])}")
        assert is_within(leaf.bounding_box(), tab.locator("#picture").bounding_box())
        places.add(tab.eval_on_selector("#picture", "picture => picture.scrollLeft"))
    assert len(places) > 1
    tab.eval_on_selector("#picture", "picture => picture.scrollTo(0, 0)")
    tab.locator("#picture").press("ArrowRight")
    tab.wait_for_function("document.getElementById('picture').scrollLeft > 0")
    assert step_of(tab) == 5


def test_ties_units_and_notes_read_truly(visit):
    class Tiny(Walk):
        def reset(self, **given):
            return np.array([1 + 2e-9, 1.484e-6]), super().reset(**given)[1]

    features = (Feature("position"), Feature("time", "EUR/Wh"))
    policy = tp.from_rules("if position > 1: right\nelse: left", Walk)
    schema = dataclasses.replace(policy.schema, features=features)
    policy = dataclasses.replace(policy, schema=schema, notes={0: INJECTION, 1: "go on"})
    tab = visit(tp.replay(policy, "replay.html", Tiny, seed=0))
    assert tab.text_content("#path .value") == "1.000000002 > 1"
    assert tab.locator("#path .note").all_text_contents() == [INJECTION, "go on"]
    value = tab.locator("#features .value").last
    assert value.text_content() == "1.484e-6 EUR/Wh"
    assert value.evaluate("v => v.scrollWidth <= v.clientWidth && v.clientHeight < 24")
    tab.click("#forward")
    assert tab.text_content("#path .value") == "1 = 1: a tie is no"


@pytest.fixture(scope="module")
def big_report(big_policy, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    (folder / "claims.txt").write_text('always action is "<x>"')
    metrics = [f"a<b & c:{how}" for how in ("sum", "mean", "max", "min", "last")]
    settings = {"baselines": "random", "claims": folder / "claims.txt", "metrics": metrics}
    return tp.report(big_policy, folder / "report.html", Noise, episodes=2, **settings)


@pytest.mark.parametrize("screen", [LAPTOP, PHONE])
def test_the_report_opens_on_its_verdict_and_cuts_nothing_off(visit, big_report, screen):
    tab = visit(big_report)
    tab.set_viewport_size(screen)
    topics = tab.locator("#verdict dt").all_text_contents()
    assert topics == ["Claims", "Return", "Against random", "Size"]
    assert is_within(tab.locator("#verdict").bounding_box(), {"x": 0, "y": 0, **screen})
    overflows = "all => all.filter(one => one.scrollWidth > one.clientWidth + 1).length"
    assert tab.eval_on_selector_all(".table, td, pre", overflows) == 0
    assert tab.locator("#results thead").first.is_visible() == (screen == LAPTOP)
    assert not spills_sideways(tab)
    assert rule_text_pixels(tab, ".picture.scrolls") >= 9

    last_line = tab.locator("#rules .line").last
    assert not last_line.is_visible() and "The rules go on" in tab.text_content("#all-rules")
    tab.click("#all-rules")
    assert last_line.is_visible()


def test_print_keeps_the_nesting_a_legible_picture_and_whole_flags(visit, big_report):
    tab = visit(big_report)
    tab.set_viewport_size(A4_TEXT)
    tab.emulate_media(media="print", color_scheme="dark")
    heights = "all => [...new Set(all.map(one => Math.round(one.getBoundingClientRect().height)))]"
    # Every line is shown, and none wraps.
    assert tab.eval_on_selector_all("#rules .line", heights) == [16]
    assert tab.eval_on_selector_all(".commands .line span", heights) == [16]
    assert tab.locator("#history .line").bounding_box()["height"] > 32
    assert not tab.locator(".picture.on-screen").is_visible()
    assert "Cut to" in tab.inner_html(".picture.in-print")
    assert 0.75 * rule_text_pixels(tab, ".picture.in-print") >= 7
    assert tab.evaluate("getComputedStyle(document.body).color") == "rgb(31, 41, 51)"
    assert not spills_sideways(tab)


@pytest.mark.parametrize("kind", ["replay", "report"])
def test_both_pages_follow_the_dark_theme(visit, big_report, kind):
    tab = visit(big_report if kind == "report" else tp.replay(homing_policy(), "r.html", Walk))
    for theme, is_dark in (("light", False), ("dark", True)):
        tab.emulate_media(color_scheme=theme)
        brightness = np.asarray(Image.open(io.BytesIO(tab.screenshot())).convert("L"))
        assert np.mean(brightness < 60 if is_dark else brightness > 200) > 0.85


def test_a_replay_shows_signals_guards_and_a_path_for_each_head(visit):
    tab = visit(tp.replay(room_policy(), "replay.html", Room, seed=0))
    tab.fill("#scrubber", "2")  # The warmth has gone 0, 1, 2 under the heater.
    assert tab.text_content("#action") == "heater = on, vent = 0.5"
    assert tab.locator(".definition").all_text_contents() == [
        "= change(warmth)",
        "= previous(heater == on)",
    ]
    assert tab.locator("#features .value").all_text_contents() == ["2 degC", "2", "1 K", "yes"]
    assert tab.locator("#path .head b").all_text_contents() == ["heater", "vent"]
    assert tab.locator("#path .answer").all_text_contents() == ["no", "yes", "yes", "yes"]
    assert tab.locator("#path .guard").all_text_contents() == ["Guard: no frost"]
    assert tab.locator(".active .leaf-number").all_text_contents() == ["1", "3"]
    assert tab.locator("#lanes .current").all_text_contents() == [
        "leaf 1: heater = on",
        "leaf 3: vent",
    ]
    assert tab.locator("#lanes .value").all_text_contents()[5:7] == ["on", "0.5 m"]
    # The heater's leaf changes at steps 3 and 6, and the vent's at step 4.
    assert [tab.keyboard.press("]") or step_of(tab) for _ in range(3)] == [3, 4, 6]
    assert max(name.bounding_box()["height"] for name in tab.locator("#features .name").all()) <= 26
    tab.set_viewport_size(PHONE)
    assert not spills_sideways(tab)


def test_a_replay_shows_what_the_mask_allowed_and_what_the_leaf_preferred(visit):
    tab = visit(tp.replay(gated_policy(), "replay.html", Gated, seed=4))
    shown = []
    for step in "01":
        tab.fill("#scrubber", step)
        parts = (".preferences b", ".preferences s", ".allowed")
        shown.append([tab.locator(part).all_text_contents() for part in parts])
    assert shown == [
        [["left"], [], ["allowed: left, right"]],
        [["right"], ["left"], ["allowed: right"]],
    ]
    assert tab.locator("#lanes .name").all_text_contents()[1] == "allowed: left"
    assert tab.locator("#lanes .value").all_text_contents()[1] == "50.0%"


def test_a_report_on_heads_and_signals_fits_a_phone_and_a_sheet(visit):
    tab = visit(tp.report(room_policy(), "report.html", Room, episodes=2))
    assert "signal heating = previous(heater == on)" in tab.text_content("#rules pre")
    assert tab.locator("#behaviour td:first-child").all_text_contents()[2:] == [
        "rise [K]",
        "heating",
    ]
    tab.wait_for_selector(".leaf-number")
    assert sorted(tab.locator(".scrolls .leaf-number").all_text_contents()) == list("01234")
    for screen, media in ((PHONE, "screen"), (A4_TEXT, "print")):
        tab.set_viewport_size(screen)
        tab.emulate_media(media=media)
        assert not spills_sideways(tab)
        assert rule_text_pixels(tab, ".picture.scrolls") >= 9


def test_a_vertical_swipe_keeps_the_step_and_a_tap_or_a_sideways_drag_seeks(browser):
    page = tp.replay(room_policy(), "replay.html", Room(length=20))
    with browser.new_page(viewport=PHONE, has_touch=True, is_mobile=True, offline=True) as tab:
        tab.goto(page.path.resolve().as_uri())
        device = tab.context.new_cdp_session(tab)

        def touch(share, across, down):
            box = tab.locator("#lanes .chart").last.bounding_box()
            x, y = box["x"] + share * box["width"], box["y"] + 5
            path = [[{"x": x + k * across, "y": y + k * down}] for k in np.linspace(0, 1, 7)]
            kinds = ["touchStart", *["touchMove"] * 6, "touchEnd"]
            for kind, points in zip(kinds, [*path, []], strict=True):
                device.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
            return step_of(tab)

        assert touch(0.52, 0, 0) == 10
        assert touch(0.1, 180, 4) > 10
        before = step_of(tab)
        assert touch(0.2, 6, -120) == before
        tab.wait_for_function("scrollY > 0")


SCREENS = [{"width": 390, "height": 844}, {"width": 1366, "height": 650}]


def settle(tab):
    tab.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")


@pytest.mark.parametrize("which", ["walker", "two actuators"])
def test_the_active_leaf_lies_inside_its_box(visit, which):
    if which == "walker":
        pytest.importorskip("Box2D")
        page = tp.replay("BipedalWalker-v3", "replay.html", max_episode_steps=8)
    else:
        page = tp.replay(room_policy(), "replay.html", Room, seed=0)
    tab = visit(page)
    for screen in SCREENS:
        tab.set_viewport_size(screen)
        settle(tab)
        for step in "0357":
            tab.fill("#scrubber", step)
            box, active = tab.locator("#picture").bounding_box(), tab.locator(".node.active").all()
            assert active and all(is_within(node.bounding_box(), box) for node in active)


def test_signals_the_action_and_the_timeline_are_in_view_at_every_width(visit):
    long = " + ".join(f"{k} * abs(a - b)" for k in range(2, 12))
    rules = "".join(f"signal s{k} = {long} + {k}\n" for k in range(1, 13))
    rules += "".join(f"{'el' * (k > 1)}if s{k} < {9 * k}: u = {k}\n" for k in range(1, 7))
    tab = visit(tp.replay(tp.from_rules(rules + "else: u = s12", Dial), "replay.html", Dial))
    assert "u" in tab.locator("#lanes .name").all_text_contents()
    cut = "all => all.filter(e => e.scrollHeight > e.clientHeight + 1 || e.scrollWidth > e.clientWidth + 1).length"  # noqa: E501
    for width in (390, 730, 840, 860, 1210):
        tab.set_viewport_size({"width": width, "height": 800})
        assert tab.eval_on_selector_all("#features, .observation, .definition", cut) == 0
        assert tab.locator(".lane").first.bounding_box()["width"] > 250


def test_the_slider_survives_select_all_and_space_plays_after_a_click(visit):
    tab = visit(tp.replay(homing_policy(), "replay.html", Walk(length=20), seed=4))
    tab.keyboard.press("Control+a")
    box = tab.locator("#scrubber").bounding_box()
    tab.mouse.move(box["x"] + 8, box["y"] + box["height"] / 2)
    tab.mouse.down()
    tab.mouse.move(box["x"] + 0.53 * box["width"], box["y"] + box["height"] / 2, steps=4)
    tab.mouse.up()
    assert step_of(tab) == 10
    tab.click("#back")
    tab.keyboard.press("Space")
    tab.wait_for_function("document.getElementById('step').textContent === '19'")


def test_a_replay_leads_to_the_step_of_a_fault_and_shows_a_constant_as_its_action(visit):
    policy = tp.from_rules("if a > 9: u = 20 * tanh(b)\nelse: u = 20 * tanh(0.5)", Dial)
    policy, vary = policy.with_fallback([3]), "sensor a fault: lost"
    steps = tp.evaluate(policy, Dial, vary=vary, episodes=1, seed=1).steps()
    tab = visit(tp.replay(policy, "replay.html", Dial, vary=vary, seed=1))
    assert tab.text_content("#path .equation") == "u = 9.242"
    tab.click("#fault")
    assert step_of(tab) == steps["a"].isna().argmax() > 0
    assert (tab.text_content("#action"), tab.text_content("#leaf")) == ("u = 3", "fallback")
    assert tab.text_content("#features .value") == "lost" and lit(tab) == set()
    assert "a is faulty" in tab.text_content("#path")


def test_the_report_links_to_its_parts_and_a_printed_command_goes_on_with_a_backslash(
    visit, big_report
):
    tab = visit(big_report)
    targets = tab.eval_on_selector_all("header a", "all => all.map(a => a.getAttribute('href'))")
    assert {"#reproduce", "#downloads"} <= set(targets)
    assert all(tab.locator(target).count() == 1 for target in targets)
    tab.set_viewport_size(A4_TEXT)
    tab.emulate_media(media="print")
    tops = "all => new Set(all.map(one => Math.round(one.getBoundingClientRect().top))).size"
    breaks = tab.locator("#history .break")
    assert tab.eval_on_selector_all("#history .line span", tops) == breaks.count() + 1 > 2
    assert breaks.first.evaluate("b => getComputedStyle(b, '::before').content").startswith('"\\\\')
