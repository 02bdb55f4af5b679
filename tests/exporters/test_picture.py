import dataclasses
import io
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

import treepolicy as tp
from tests.exporters.specimens import SPECIMENS, chain, continuous, discrete, ordinary_inputs
from tests.policies import (
    AWKWARD_NAMES,
    FAN,
    SEVERAL_HEADS,
    cartpole_policy,
    random_policy,
    random_policy_for,
)
from tests.views.plants import Dial
from treepolicy.errors import InputError
from treepolicy.exporters import palette
from treepolicy.exporters.picture import drawing, to_dot, to_pdf, to_png, to_svg
from treepolicy.policy import (
    ClassLeaves,
    ContinuousActions,
    Feature,
    Graph,
    LinearLeaves,
    Result,
    Schema,
    Signal,
    TreePolicy,
)


def groups(policy, **options):
    """The SVG's groups by id. Parsing it also shows that it is well formed."""
    root = ElementTree.fromstring(to_svg(policy, **options))
    return {group.get("id"): group for group in root.iterfind(".//{*}g")}


def words(group):
    """The text of a node, or of the caption for the group `graph0`."""
    return " ".join(" ".join(text.text for text in group.iterfind("{*}text")).split())


def evaluated(policy, visits):
    result = Result(policy.rules_hash, 487.25, 12.5, 100, 50_000, tuple(map(tuple, visits)))
    return policy.with_provenance(result=result)


def test_shows_names_units_actions_and_answers():
    drawn = groups(cartpole_policy((0, 0, 1, 0)))
    assert {name: words(group) for name, group in drawn.items()} == {
        "graph0": "CartPole-v1: 1 split, 1 term, depth 1",
        "node-0": "pole_angle > 0 rad",
        "node-1": "push_right",
        "node-2": "push_left",
        "edge-0-yes": "yes",
        "edge-0-no": "no",
    }
    assert drawn["edge-0-yes"].findtext("{*}title") == "0->1"
    assert drawn["node-1"].find("{*}path").get("stroke") == palette.colour(1)


def test_visits_set_the_edge_widths_and_the_caption_gives_the_return():
    drawn = groups(evaluated(cartpole_policy(), [(10, 90)]))
    no, yes = (drawn[f"edge-0-{a}"].find("{*}path").get("stroke-width") for a in ("no", "yes"))
    assert float(yes) > 3 * float(no)
    assert words(drawn["node-1"]) == "push_right 90% of steps"
    assert "Return 487.2 ± 12.5 (mean ± s.d. of 100 episodes)" in words(drawn["graph0"])


@pytest.mark.parametrize(
    ("weight", "digits", "shown", "is_rounded"),
    [(0.5, 4, "0.5", False), (1e-6, 4, "1e−6", False), (1 / 3, 2, "0.33", True)],
)
def test_says_so_when_it_rounds(weight, digits, shown, is_rounded):
    drawn = groups(cartpole_policy((-1, 0, weight, 0)), digits=digits)
    assert words(drawn["node-0"]).endswith(f"− {shown} × pole_angle [rad] < 0")
    assert (f"rounded to {digits} significant" in words(drawn["graph0"])) == is_rounded


def test_flags_and_categories_read_as_plain_questions():
    policy = SPECIMENS["dict"]()
    graph = Graph(np.eye(7)[[4, 3]], [0.5, 0.5], [[2, 1], [3, 4]], ClassLeaves([0, 1, 2]))
    drawn = groups(policy.with_graph(graph))
    assert [words(drawn[f"node-{split}"]) for split in (0, 1)] == ["is_wet", "gear is ahead"]


def test_a_linear_leaf_shows_its_equation_and_output_rule():
    actions = ContinuousActions(("torque",), "tanh", (-2,), (2,), ("N m",))
    schema = Schema((Feature("angle", "rad"), Feature("unused"), Feature("speed")), actions)
    graph = Graph(np.zeros((0, 3)), [], [], LinearLeaves([[[-3, 0, 0.25]]], [[7]]))
    assert words(groups(TreePolicy(graph, schema))["node-0"]) == (
        "torque [N m] = − 3 × angle [rad] + 0.25 × speed + 7 then tanh, scaled to [−2, 2]"
    )


def test_a_sparse_leaf_reads_as_one_equation_for_each_action():
    schema = Schema(tuple(map(Feature, "xyz")), ContinuousActions(("a", "b", "c")))
    leaves = LinearLeaves([[[1, 0, -2], [0, -1, 0], [0, 0, 0]]], [[0, 0.5, -3]])
    policy = TreePolicy(Graph(np.zeros((0, 3)), [], [], leaves), schema)
    assert words(groups(policy)["node-0"]) == "a = x − 2 × z b = − y + 0.5 c = −3"


def test_a_half_empty_leaf_is_no_grid_of_dots():
    schema = Schema(tuple(map(Feature, "xy")), ContinuousActions(tuple("abcd")))
    leaves = LinearLeaves([[[2, 0], [0, 3], [4, 0], [0, 5]]], [[0, 0, 0, 0]])
    policy = TreePolicy(Graph(np.zeros((0, 2)), [], [], leaves), schema)
    assert words(groups(policy)["node-0"]) == "a = 2 × x b = 3 × y c = 4 × x d = 5 × y"


def test_a_weight_of_one_is_left_out_of_a_long_sum_too():
    policy = discrete(tuple(Feature(f"a_long_name_{index}") for index in range(3)), 1, shared=False)
    graph = policy.graph.replace(weights=[[1, 1, 2.5]], thresholds=[4])
    assert words(groups(policy.with_graph(graph))["node-0"]) == (
        "a_long_name_0 + a_long_name_1 + 2.5 × a_long_name_2 > 4"
    )


def test_a_shared_node_is_drawn_once_with_every_edge_into_it():
    graph = (policy := chain(6, shared=True)).graph
    drawn = groups(policy)
    assert sum(name.startswith("node-") for name in drawn) == graph.n_nodes
    for split, (no, yes) in enumerate(graph.children):
        assert drawn[f"edge-{split}-no"].findtext("{*}title") == f"{split}->{no}"
        assert drawn[f"edge-{split}-yes"].findtext("{*}title") == f"{split}->{yes}"


def test_a_dense_split_shows_every_term_in_a_compact_box():
    policy = discrete(tuple(Feature(f"feature_{index}") for index in range(24)), 1, shared=False)
    svg = to_svg(policy.with_graph(policy.graph.replace(weights=[np.linspace(1, 2, 24)])))
    assert len(set(re.findall(r"feature_\d+", svg))) == 24
    assert max(map(int, re.search(r'width="(\d+)pt" height="(\d+)pt"', svg).groups())) < 360


def test_a_huge_tree_is_cut_visibly_and_keeps_its_busiest_splits():
    policy = random_policy(np.random.default_rng(0), 400)
    visits = policy.graph.edge_visits(ordinary_inputs(policy, 500))
    drawn = groups(evaluated(policy, visits.tolist()))
    assert "Cut to 15 of 400 splits." in words(drawn["graph0"])
    hidden = re.findall(r"(\d+) more split", " ".join(map(words, drawn.values())))
    assert sum(map(int, hidden)) == 400 - 15
    is_shown = np.array([f"edge-{split}-no" in drawn for split in range(400)])
    assert visits[is_shown].sum(axis=1).min() >= visits[~is_shown].sum(axis=1).max()


def test_a_huge_leaf_is_cut_visibly():
    features = tuple(Feature(f"x{index}") for index in range(40))
    text = words(groups(continuous("clip", features, 0, names=tuple("abcdefghij")))["node-0"])
    assert "… and 8 more features … and 2 more actions" in text


def test_names_stay_text_in_every_place():
    features = tuple(Feature(name, unit=name) for name in AWKWARD_NAMES)
    policy = discrete(features, 8, names=AWKWARD_NAMES, shared=False)
    policy = policy.with_graph(policy.graph.replace(weights=np.ones((8, 9))))
    drawn = groups(policy.with_provenance(env="<b>\\G &lt;"))
    assert all(f"{name} [{name}]" in words(drawn["node-0"]) for name in AWKWARD_NAMES)
    assert tuple(words(drawn[f"node-{8 + leaf}"]) for leaf in range(9)) == AWKWARD_NAMES
    assert words(drawn["graph0"]).startswith("<b>\\G &lt;: ")


def test_control_characters_are_spelt_out():
    policy = discrete(n_splits=1, names=["two\nlines", "\0"], shared=False)
    assert {words(groups(policy)[f"node-{n}"]) for n in (1, 2)} == {"two\\nlines", "\\x00"}


@pytest.mark.slow
def test_png_and_pdf_are_drawn_and_a_png_never_outgrows_its_limit(monkeypatch):
    policy = cartpole_policy()
    assert to_pdf(policy).startswith(b"%PDF")
    image = Image.open(io.BytesIO(to_png(policy))).convert("RGB")
    fills = {"#{:02x}{:02x}{:02x}".format(*rgb) for _, rgb in image.getcolors(2**24)}
    assert {palette.tint(palette.colour(action)) for action in (0, 1)} <= fills
    monkeypatch.setattr(drawing, "MAX_PNG_PIXELS", 50_000)
    assert 40_000 < np.prod(Image.open(io.BytesIO(to_png(policy))).size) < 70_000


@pytest.mark.parametrize("options", [{"max_splits": 0}, {"max_splits": 10**6}, {"digits": 0}])
def test_refuses_options_out_of_range(options):
    with pytest.raises(InputError):
        to_dot(cartpole_policy(), **options)


def test_every_action_has_a_colour_of_its_own():
    assert len({palette.colour(action) for action in range(100)}) == 100


def test_notes_stand_in_their_nodes_as_text():
    for name in AWKWARD_NAMES:
        notes = {0: f"no trip\n{name}", 1: "word " * 200}
        drawn = groups(dataclasses.replace(cartpole_policy(), notes=notes))
        assert "no trip" in words(drawn["node-0"]) and name in words(drawn["node-0"])
    assert 10 < words(drawn["node-1"]).count("word") < 40 and "…" in words(drawn["node-1"])


def test_each_head_stands_under_its_name_with_its_own_visits():
    policy = random_policy_for(np.random.default_rng(1), SEVERAL_HEADS["dict"], 2, separate=True)
    x = np.random.default_rng(0).normal(size=(200, 4))
    drawn = groups(evaluated(policy, np.vstack([g.edge_visits(x) for g in policy.graphs]).tolist()))
    titles = [words(group) for group in drawn.values() if group.get("class") == "cluster"]
    assert titles == ["", "heater", "fan", "inlet, outlet"]
    heater, fan, _ = policy.graphs
    for leaf, choice in enumerate(fan.leaves.classes):
        node = drawn[f"node-{heater.n_nodes + fan.n_splits + leaf}"]
        assert words(node) == f"{FAN.names[choice]} {np.mean(fan.route(x) == leaf):.0%} of steps"
        assert f"leaf-{heater.n_leaves + leaf}" in node.get("class").split()
    assert "Cut to 3 of 6 splits" in words(groups(policy, max_splits=3)["graph0"])


def test_a_shared_leaf_names_every_actuator():
    policy = random_policy_for(np.random.default_rng(0), SEVERAL_HEADS["tuple"], 1)
    choice = FAN.names[int(policy.graph.leaves.biases[0, 0])]
    assert re.fullmatch(
        f"fan = {choice} inlet =.*outlet =.*clipped.*", words(groups(policy)["node-1"])
    )


def test_preferences_signals_and_guards_are_shown():
    signals = (Signal("<b>", "change(x0)", "m/s"),)
    policy = random_policy_for(np.random.default_rng(0), FAN, 1, signals=signals, masked=True)
    policy = policy.with_graph(
        Graph([[1, 0, 0, 0, 0]], [1], [[1, 2]], ClassLeaves.ranked([[1], [2, 1]]))
    )
    policy = dataclasses.replace(policy, notes={0: "too far"})
    drawn = groups(
        policy.with_provenance(requirements=('"too far": when x0 > 1 then fan != back',))
    )
    assert [words(drawn[f"node-{n}"]) for n in (1, 2)] == ["ahead else stop", "stop"]
    for expected in (
        "<b> [m/s] = change(x0)",
        "first allowed of: back, stop, ahead",
        "a guard",
        "fan != back",
    ):
        assert expected in words(drawn["graph0"])
    assert drawn["node-0"].find("{*}polygon").get("stroke") == palette.GUARD
    assert "guard" not in words(groups(policy)["graph0"])


def test_terms_stand_in_order_of_effect_in_a_saved_policy():
    rules = "if a + 2 * b > 0: u = 9 * a + b\nelse: u = 0"

    class Wide(Dial):
        def _observe(self):
            return super()._observe() * [1, 100]

    tp.evaluate(tp.from_rules(rules, Dial), Wide, episodes=2).policy.save("policy.json")
    drawn = groups(tp.load("policy.json"))
    assert words(drawn["node-0"]) == "2 × b + a > 0"
    assert words(drawn["node-1"]).startswith("u = b + 9 × a")


@pytest.mark.parametrize("agent", ["BipedalWalker-v3", "HalfCheetah-v5"])
def test_a_leaf_of_many_terms_is_a_shaded_table_that_fits_a_slide(agent):
    policy = tp.load(agent)
    weights, leaf = policy.graph.leaf_weights[0], groups(policy)["node-0"]
    fills = [cell.get("fill") for cell in leaf.iterfind("{*}polygon")]
    blues = [fill for fill in fills if fill != "white" and fill[1:3] < fill[5:7]]
    assert len(fills) - fills.count("white") == policy.n_terms and len(blues) == (weights > 0).sum()
    width, height = map(int, re.search(r'"(\d+)pt" height="(\d+)pt"', to_svg(policy)).groups())
    assert width <= 960 and height <= 540


@pytest.mark.parametrize("left_to_right", [False, True])
def test_each_answer_has_its_style_and_stands_at_the_tail_of_its_own_edge(left_to_right):
    drawn = groups(tp.load("LunarLander-v3"), left_to_right=left_to_right, caption=False)
    edges = {name: group for name, group in drawn.items() if name.startswith("edge")}
    tails, places = [], []
    for name, edge in edges.items():
        path, label = edge.find("{*}path"), edge.find("{*}polygon[@fill='white']")
        assert ("stroke-dasharray" in path.attrib) == name.endswith("no")
        tails.append(list(map(float, re.findall(r"[-\d.]+", path.get("d"))[:2])))
        corners = [point.split(",") for point in label.get("points").split()[:4]]
        places.append(np.array(corners, float).mean(axis=0))
    distances = np.linalg.norm(np.array(places)[:, None] - tails, axis=2)
    assert distances.argmin(axis=1).tolist() == list(range(10)) and distances.diagonal().max() < 20
    assert words(drawn["graph0"]) == ""
    assert (np.ptp(tails, axis=0).argmax() == 0) >= left_to_right


def test_a_constant_shows_the_action_that_it_gives_and_the_caption_the_fallback():
    policy = tp.from_rules("if a > 0: u = 20 * tanh(b)\nelse: u = 20 * tanh(0.5)", Dial)
    drawn = groups(policy.with_fallback([3]))
    assert words(drawn["node-2"]) == "u = 9.242"
    assert "takes the fallback: u = 3." in words(drawn["graph0"])
    whole = tp.from_rules("if a > 0: u = b\nelse: u = 2.6", Dial, env_kwargs={"dtype": "int64"})
    assert "rounded" in words(groups(whole)["node-1"]) and words(groups(whole)["node-2"]) == "u = 3"
