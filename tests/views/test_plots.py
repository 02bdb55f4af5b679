import dataclasses
import html

import matplotlib as mpl
import numpy as np
import pytest
from gymnasium.envs.toy_text import BlackjackEnv
from gymnasium.spaces import Box
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

import treepolicy as tp
from tests.policies import AWKWARD_NAMES, random_graph
from tests.views.plants import Dial, Gated, Room, gated_policy, room_policy
from tests.walk import Noise, Walk, awkward_policy, homing_policy
from treepolicy.environments.loading import load_task
from treepolicy.errors import InputError, UnsupportedError
from treepolicy.exporters.latex import to_latex
from treepolicy.exporters.picture import to_dot
from treepolicy.policy import ClassLeaves, Graph, TreePolicy
from treepolicy.rollouts.trace import step_seconds
from treepolicy.views.steps import leaves_taken
from treepolicy.views.style import figure_bytes
from treepolicy.views.trajectory import plot_trajectory


@pytest.fixture(scope="module")
def homing():
    return tp.evaluate(homing_policy(), Walk, episodes=5)


def test_the_distribution_has_a_dot_for_each_episode():
    comparison = tp.evaluate([homing_policy(), "random"], Walk, episodes=5, metrics="position:max")
    returns, positions = comparison.plot().axes
    for row, evaluation in enumerate(comparison):
        for axes, values in zip((returns, positions), evaluation.measures.values(), strict=True):
            assert axes.collections[row].get_offsets()[:, 0].tolist() == values.tolist()


def test_a_trajectory_is_coloured_by_leaf(homing):
    dots = homing.plot_trajectory(50_002, ["position"]).axes[0].collections[-1]
    left, right, _ = leaves_taken(homing.trace()).colours
    assert dots.get_offsets()[:, 1].tolist() == [2, 1, 0, 1]
    assert list(map(to_hex, dots.get_facecolors())) == [left, left, right, left]
    assert "seed 50004" in homing.plot_trajectory().get_suptitle()


def test_a_choice_has_a_panel_that_names_it(homing):
    (panel,) = (a for a in homing.plot_trajectory(50_002).axes if a.get_title("left") == "action")
    names = [label.get_text() for label in panel.get_yticklabels()]
    taken = [names[int(y)] for y in panel.collections[-1].get_offsets()[:, 1]]
    assert taken == ["left", "left", "right", "left"]


@pytest.mark.slow
def test_no_motor_is_left_out():
    env = Noise()
    env.action_space = Box(-1, 1, (8,))
    result = tp.evaluate("constant:" + ",".join(f"0.{n}" for n in range(8)), env, episodes=1)
    panels = [a for a in result.plot_trajectory().axes if a.get_title("left").startswith("action")]
    levels = sorted(panel.collections[-1].get_offsets()[0, 1] for panel in panels)
    assert levels == pytest.approx(np.arange(8) / 10)


def test_comments_claims_and_limits_are_lines_over_real_time():
    rules = "# keep in\nif -2 * position < -14: left\nelif time > 1: left\nelse: right"
    require = ['"late": when time > 2 then action == left', "return >= -9"]
    require += ["position:max <= 6", "mean position:sum <= 20"]
    result = tp.evaluate(tp.from_rules(rules, Walk), Walk, episodes=1, require=require)
    position, time, _, each, summed, total = plot_trajectory(result.trace(), step_seconds=900).axes
    drawn = [line.get_ydata()[0] for a in (position, time, each, summed, total) for line in a.lines]
    assert drawn == [7, 2, 6, 20, -9]
    assert "7: keep in" in position.get_title("right") and position.get_ylim()[1] > 7
    assert "2: late" in time.get_title("right") and "on average" in summed.get_title("right")
    assert summed.collections[-1].get_offsets()[:, 1].tolist() == [1, 3, 4, 4]
    assert total.get_xlabel() == "time (min)"
    assert time.collections[-1].get_offsets()[:, 0].tolist() == [0, 15, 30, 45]


def test_a_claim_on_signals_that_the_policy_lacks_leaves_the_other_lines():
    claim = "when time > 2 and change(time) > 0 and delay(time, 2) > 0 then action == left"
    trace = tp.evaluate(tp.from_rules("left", Walk), Walk, episodes=1).trace()
    claiming = dataclasses.replace(
        trace, policy=trace.policy.with_provenance(requirements=(claim,))
    )
    time, *_ = plot_trajectory(claiming, ["time"]).axes
    assert [line.get_ydata()[0] for line in time.lines] == [2]


def test_a_step_is_as_long_as_the_environment_says():
    def length(**metadata):
        env = Walk()
        env.dt, env.metadata = 0.5, env.metadata | metadata
        return step_seconds(load_task(env))

    assert (step_seconds(load_task(Walk)), length(), length(step_seconds=60)) == (None, 0.5, 60)
    with pytest.raises(InputError, match=r"step_seconds.*'1 min'"):
        length(step_seconds="1 min")


def test_leaf_use_sets_the_worst_episodes_against_the_rest(homing):
    worst, rest = homing.plot_leaf_use(worst=0.2).axes[0].containers
    # From 4 it only goes left; from 0, 1, 2 and 3 it goes right 2, 2, 1 and 1 times in 4.
    assert worst.datavalues.tolist() == [1, 0]
    assert rest.datavalues.tolist() == [10 / 16, 6 / 16]


def test_regions_change_colour_at_the_threshold(homing):
    axes = homing.plot_regions("position", "time").axes[0]
    image, (low, high, *_) = axes.images[0].get_array(), axes.images[0].get_extent()
    positions = np.linspace(low, high, image.shape[1])
    assert (image[:, positions < -0.05] == image[0, 0]).all()
    assert (image[:, positions > 0.05] == image[0, -1]).all()
    assert (image[0, 0] != image[0, -1]).any()
    visited = homing.steps()[["position", "time"]].to_numpy().tolist()
    assert sorted(axes.collections[0].get_offsets().tolist()) == sorted(visited)


def test_regions_hold_other_features_where_they_are_told():
    graph = Graph([np.eye(9)[0]], [0], [[1, 2]], ClassLeaves([0, 1]))
    result = tp.evaluate(awkward_policy(graph), Noise, episodes=1)
    figures = [result.plot_regions("<x>", "*/", at={AWKWARD_NAMES[0]: v}) for v in (-1, 1, 2)]
    below, above, far_above = (f.axes[0].images[0].get_array()[0, 0].tolist() for f in figures)
    assert below != above == far_above


def test_regions_hold_a_category_by_its_name():
    names = {"name": "ace", "categories": ["hard", "soft"]}
    describe = {"features": ["total", "dealer", names], "actions": ["stick", "hit"]}
    policy = tp.from_rules("if ace is soft: hit\nelse: stick", BlackjackEnv, describe=describe)
    result = tp.evaluate(policy, BlackjackEnv, episodes=1)
    figures = [result.plot_regions("total", "dealer", at={"ace": v}) for v in ("hard", "soft", 1)]
    hard, soft, one = (f.axes[0].images[0].get_array()[0, 0].tolist() for f in figures)
    assert hard != soft == one


def test_categories_are_plotted_and_listed():
    schema = load_task(BlackjackEnv).schema
    weights = np.eye(len(schema.columns))[[20]]
    policy = TreePolicy(Graph(weights, [0.5], [[1, 2]], ClassLeaves([1, 0])), schema)
    result = tp.evaluate(policy, BlackjackEnv, episodes=30)
    steps = result.steps()
    assert ((steps["leaf"] == 0) == (steps["obs0"] == 20)).all()
    assert result.plot_regions("obs0").axes[0].get_xlim() == (-0.5, 31.5)


def test_names_are_drawn_as_they_are_written():
    names = [*AWKWARD_NAMES, r"$\nonsense$", "_private"]
    comparison = tp.evaluate(dict.fromkeys(names, "random"), Walk, episodes=2)
    drawing = html.unescape(figure_bytes(comparison.plot(), "svg").decode())
    assert all(name in drawing for name in names)
    assert all(html.escape(name) in _one_quote(comparison._repr_html_()) for name in names)


def _one_quote(text):
    return text.replace("&#34;", "&quot;")


@pytest.mark.slow
def test_a_figure_shows_itself_and_saves_outside_the_style():
    graph = random_graph(np.random.default_rng(0), 3, 9, 2, linear=True)
    policy = awkward_policy(graph, continuous=True)
    result = tp.evaluate({r"$\nonsense$": policy}, Noise(continuous=True), episodes=2)[0]
    result.plot().savefig("returns.png")
    assert result.plot_trajectory(features="角度 θ")._repr_png_().startswith(b"\x89PNG")


def test_mistakes_are_named(homing):
    with pytest.raises(InputError, match=r"no feature 'positon'\. Did you mean 'position'"):
        homing.plot_regions("positon")
    with pytest.raises(InputError, match="two different"):
        homing.plot_regions("time", "time")
    with pytest.raises(InputError, match="between 0 and 1"):
        homing.plot_leaf_use(worst=10)
    with pytest.raises(UnsupportedError, match="Only a TreePolicy has leaves"):
        tp.evaluate("random", Walk, episodes=2).plot_leaf_use()


def panel_of(figure, title):
    (axes,) = (axes for axes in figure.axes if axes.get_title("left").startswith(title))
    return axes


def test_each_signal_and_head_has_a_panel_and_a_head_the_colours_of_its_own_leaves():
    policy = room_policy()
    result = tp.evaluate(policy, Room(length=5), episodes=2, seed=0)
    figure, shades = result.plot_trajectory(0), leaves_taken(result.trace()).colours
    titles = ("rise [K] = change(warmth)", "action: heater", "action: vent [m]")
    rise, heater, vent = (panel_of(figure, title).collections[-1] for title in titles)
    assert rise.get_offsets()[:, 1].tolist() == [0, 1, 1, 1, -1]
    assert heater.get_offsets()[:, 1].tolist() == [1, 1, 1, 0, 0]
    assert vent.get_offsets()[:, 1].tolist() == [0, 0.25, 0.5, 0.75, 0]
    assert list(map(to_hex, heater.get_facecolors())) == [shades[n] for n in (0, 1, 1, 2, 2)]
    assert list(map(to_hex, vent.get_facecolors())) == [shades[n] for n in (4, 3, 3, 3, 4)]

    bars = result.plot_leaf_use().axes[0].containers[0]
    assert sum(bar.get_width() for bar in bars) == pytest.approx(2)
    _, regions = result.plot_regions("warmth", "rise").axes
    cells = regions.images[0].get_array()
    assert (cells[0] == cells[0, 0]).all() and (cells[0, 0] != cells[-1, 0]).any()


def test_what_a_mask_forbids_is_grey():
    figure = tp.evaluate(gated_policy(), Gated, episodes=1).plot_trajectory()
    grey = ~panel_of(figure, "action (grey").collections[-1].get_array().mask
    assert grey.tolist() == [[False, True, False, True], [False] * 4]


def cells_of(axes):
    """The map's values, and each cell's place on both axes."""
    values, (left, right, bottom, top) = axes.images[0].get_array(), axes.images[0].get_extent()
    shares = (np.arange(len(values)) + 0.5) / len(values)
    return values, *np.meshgrid(left + shares * (right - left), bottom + shares * (top - bottom))


def test_a_teacher_and_its_student_get_maps_of_their_actions_on_one_scale():
    student = tp.from_rules("if a > 0: u = a + b\nelse: u = -b", Dial)
    both = tp.evaluate([student, lambda obs: [obs[0] * obs[1]]], Dial, episodes=2)
    figure = Figure()
    left, right = figure.subplots(1, 2)
    assert both[0].plot_regions("a", "b", ax=left) is both[1].plot_regions("a", "b", ax=right)
    values, a, b = cells_of(left)
    assert np.allclose(values, np.where(a > 0, a + b, -b))
    border = left.images[1].get_array()[..., 3] > 0
    assert border.sum() == len(a) and np.abs(a[border]).max() < 0.01
    values, a, b = cells_of(right)
    assert np.allclose(values, a * b)
    assert left.images[0].get_clim() == right.images[0].get_clim() == (-20, 20)


def test_a_signal_without_memory_is_computed_over_the_map_and_one_with_memory_is_held():
    rules = "signal p = a * b\nsignal old = previous(a)\nsignal s = p + old\nu = s"
    result = tp.evaluate(tp.from_rules(rules, Dial), Dial, episodes=1)
    figure = result.plot_regions("a", "b", at={"old": 2})
    values, a, b = cells_of(figure.axes[0])
    assert np.allclose(values, a * b + 2) and "the slice at old=2." in figure.get_supxlabel()
    values, p, _ = cells_of(result.plot_regions("p", "b", at={"old": 2}).axes[0])
    assert np.allclose(values, p + 2)


def test_what_is_held_is_not_chosen_as_an_axis():
    policy = tp.from_rules("signal old = previous(a)\nu = a + b + 3 * old", Dial)
    figure = tp.evaluate(policy, Dial, episodes=1).plot_regions(at={"old": 2})
    values, a, b = cells_of(figure.axes[0])
    assert np.allclose(values, a + b + 6)


def test_a_lost_input_that_nothing_reads_leaves_the_map_whole():
    class Spare(Dial):
        metadata = {"feature_names": ["a", "spare", "b"], "action_names": ["u"]}
        observation_space = Box(-np.inf, np.inf, (3,), np.float64)

        def _observe(self):
            return np.insert(super()._observe(), 1, np.nan)

    axes = tp.evaluate(tp.from_rules("u = a", Spare), Spare, episodes=1).plot_regions().axes[0]
    values, a, _ = cells_of(axes)
    assert np.allclose(values, a) and len(axes.collections[0].get_offsets()) == 12


def test_a_function_that_chooses_has_a_map_too():
    result = tp.evaluate(lambda obs: int(obs[0] <= 0.5), Walk, episodes=5)
    colours, position, _ = cells_of(result.plot_regions("position", "time").axes[0])
    assert ((colours == colours[0, 0]).all(axis=2) == (position <= 0.5)).all()


@pytest.mark.parametrize("name", ["plot", "plot_trajectory", "plot_leaf_use", "plot_regions"])
def test_every_plot_draws_on_the_users_axes_and_keeps_their_style(homing, name):
    style = {"font.size": 17, "axes.facecolor": "black", "text.color": "white"}
    with mpl.rc_context(style | {"font.family": "serif"}):
        before, figure = dict(mpl.rcParams), Figure()
        mine, given = figure.subplots(1, 2)
        mine.set_title("$x^2$")
        assert getattr(homing, name)(ax=given) is figure and given.has_data()
        assert not (mine.has_data() or figure.legends or figure.texts)
        assert mine.title.get_parse_math() and given.spines["top"].get_visible()
        own = getattr(homing, name)().axes[0]
        assert (own.xaxis.label.get_size(), own.xaxis.label.get_family()) == (17, ["serif"])
        assert to_hex(own.get_facecolor()) == "#000000" and dict(mpl.rcParams) == before
    with pytest.raises(InputError, match="panels"):
        getattr(homing, name)(ax=Figure().subplots(9))


def test_a_line_names_every_claim_on_its_number_and_a_flat_panel_has_a_plain_axis():
    require = [f'"{name}": when a > 0.5 then u <= 9' for name in ("first", "second")]
    result = tp.evaluate(tp.from_rules("u = 1e-17 * a", Dial), Dial, episodes=1, require=require)
    figure = result.plot_trajectory()
    assert "0.5: first; second" in figure.axes[0].get_title("right")
    assert np.ptp(panel_of(figure, "action").get_ylim()) > 1


def test_a_limit_on_a_formula_has_a_panel_with_its_line():
    limit = "return + 2 * position:max <= 99"
    result = tp.evaluate(homing_policy(), Walk, episodes=5, require=limit)
    (panel,) = (axes for axes in result.plot().axes if "+" in axes.get_title("left"))
    values = result.measures["return"] + 2 * result.measures["position:max"]
    assert panel.collections[0].get_offsets()[:, 0].tolist() == values.tolist()
    assert panel.lines[-1].get_xdata()[0] == 99


def test_a_signal_that_is_named_by_its_text_is_not_defined_as_itself():
    rules = "signal rate = change(time)\nif position * time > rate: left\nelse: right"
    policy = tp.from_rules(rules, Walk)
    figure = plot_trajectory(tp.evaluate(policy, Walk, episodes=1).trace())
    titles = " ".join(axes.get_title("left") for axes in figure.axes)
    for shown in (titles, to_dot(policy), to_latex(policy)):
        assert shown.count("position * time") == shown.count("change(time)") == 1
