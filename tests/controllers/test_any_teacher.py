import functools
import json
import re
import subprocess
import sys
from pathlib import Path

import cloudpickle
import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from onnx import TensorProto, helper, numpy_helper, save
from torch import nn

import treepolicy as tp
from tests.policies import GraphBuilder, cartpole_policy
from tests.tasks import OBSERVATION_SPACES, SIGN, Sign, Spaces, Track
from treepolicy.controllers.packing import teacher_files, unpack
from treepolicy.controllers.resolver import resolve_teacher
from treepolicy.distillation.teacher_quality import warn_if_weak
from treepolicy.environments.loading import load_task
from treepolicy.errors import TeacherError
from treepolicy.policy import TreePolicy
from treepolicy.rollouts.evaluator import Evaluator

SEEN = np.random.default_rng(0).uniform(-1, 1, (9, 2))
WEIGHTS = np.float32([[-1, 1], [-2, 2]])
SCORES = SEEN @ WEIGHTS
BEST = SCORES.argmax(axis=1).tolist()


def read(source, env=Sign):
    """As a worker gets it."""
    return cloudpickle.loads(cloudpickle.dumps(resolve_teacher(source, load_task(env))))


def linear(weights=WEIGHTS):
    layer = nn.Linear(*weights.shape, bias=False)
    layer.weight.data = torch.tensor(weights.T)
    return layer


def module(forward=None, **members):
    made = type("Net", (nn.Module,), {"forward": forward} if forward else {})()
    for name, member in members.items():
        setattr(made, name, member)
    return made


def write_onnx(weights=WEIGHTS, batch=("n",), **options):
    x, y = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, [*batch, size])
        for name, size in zip("xy", weights.shape, strict=True)
    )
    node, table = (
        helper.make_node("MatMul", ["x", "w"], ["y"]),
        numpy_helper.from_array(weights, "w"),
    )
    graph = helper.make_graph([node], "net", [x], [y], [table])
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    save(model, "net.onnx", **options)
    return "net.onnx"


SCORING = {
    "function": lambda: lambda seen: seen @ WEIGHTS,
    "function with gradients": lambda: lambda seen: linear()(torch.tensor(seen).float()[None]),
    "module": linear,
    "factory": lambda: lambda: linear(),
    "dropout": lambda: nn.Sequential(nn.Dropout(0.9), linear()),
    "actor and critic": lambda: module(actor=linear(), critic=nn.Linear(2, 1)),
    "value and logits": lambda: module(lambda net, x: (x[:, :1], net.pi(x)), pi=linear()),
    "arrays only": lambda: module(lambda net, x: net.pi(torch.from_numpy(x).float()), pi=linear()),
    "onnx": write_onnx,
    "onnx for a batch of one": lambda: write_onnx(batch=(1,)),
    "onnx with -1 for any batch": lambda: write_onnx(batch=(-1,)),
    "onnx without a batch": lambda: write_onnx(batch=()),
}


@pytest.mark.parametrize("kind", SCORING)
def test_scores_choose_the_action_and_give_the_gap_weights(kind):
    teacher = read(SCORING[kind]())
    assert [teacher.act(seen) for seen in SEEN] == BEST
    _, gaps = teacher.actions.targets(teacher.outputs(list(SEEN)), teacher.actions, 0)
    np.testing.assert_allclose(gaps, np.ptp(SCORES, axis=1), rtol=1e-5)
    if "function" not in kind and kind != "arrays only":
        assert teacher.acts_in_batches and teacher.act_batch(SEEN).tolist() == BEST
        assert teacher.n_parameters == 4


class Rule:
    def act(self, seen):
        return int(seen @ [1, 2] > 0)


@pytest.mark.parametrize(
    "source",
    [
        Rule,
        lambda seen: torch.tensor(seen @ WEIGHTS).argmax(),
        lambda seen: np.where(np.arange(2) == Rule().act(seen), 0, -np.inf),
        module(lambda net, x: net.pi(x).argmax(), pi=linear()),
        module(lambda net, x: net.pi(x).softmax(dim=0), pi=linear()),
        module(lambda net, x: torch.distributions.Categorical(logits=net.pi(x)), pi=linear()),
    ],
)
def test_other_answers_and_modules_that_take_no_batch(source):
    teacher = read(source)
    assert [teacher.act(seen) for seen in SEEN] == BEST
    outputs = teacher.outputs(list(SEEN))
    assert np.isfinite(outputs).all() and outputs.argmax(axis=1).tolist() == BEST


def test_continuous_actions_are_clipped_or_squashed_as_the_module_does():
    scale, bias = torch.tensor([2.5, 2]), torch.tensor([2.5, -1])
    sac = module(lambda net, x: (net.mu(x), x), mu=linear(), action_scale=scale, action_bias=bias)
    squashed = np.tanh(SCORES) * [2.5, 2] + [2.5, -1]
    np.testing.assert_allclose(read(sac, Track).act_batch(SEEN), squashed, atol=1e-5)
    for source in (module(actor_mean=linear()), write_onnx()):
        found = read(source, Track).act_batch(SEEN)
        np.testing.assert_allclose(found, SCORES.clip([0, -3], [5, 1]), atol=1e-5)


def test_a_discrete_state_is_an_index_or_one_hot_as_the_network_needs():
    table = np.float32([[1, 0], [0, 1], [3, 2]])
    env = functools.partial(Spaces, spaces.Discrete(3))
    embedding = nn.Embedding.from_pretrained(torch.tensor(table))
    for source in (embedding, linear(table), write_onnx(table)):
        assert read(source, env).outputs([2, 1]).tolist() == [[3, 2], [0, 1]]


def test_the_callers_module_stays_in_training_mode():
    net = linear()
    read(net)
    assert net.training


@pytest.mark.parametrize(
    ("source", "env", "cause"),
    [
        (lambda: linear(), "CartPole-v1", "shapes cannot be multiplied"),
        (lambda: nn.Linear(2, 3), Sign, r"shape \(1, 3\), and there are 2 discrete"),
        (lambda: module(lambda _, x: (x, x)), Track, "does not say which is the action"),
        (lambda: module(trunk=linear(), actor=linear()), Sign, "pass a function"),
        (lambda: lambda _: (1, 0.7), Sign, "is not an action"),
        (lambda: lambda _: [0, np.nan], Sign, "NaN"),
        (write_onnx, "CartPole-v1", "reads 2 values as 'x', but CartPole-v1 gives 4"),
        (lambda: Path("a.onnx").write_text("junk") and "a.onnx", Sign, "not an ONNX model"),
        (lambda: torch.save({}, "a.pt") or "a.pt", Sign, "file.py:name"),
    ],
)
def test_a_network_that_does_not_fit_is_refused_at_once(source, env, cause):
    with pytest.raises(TeacherError, match=cause):
        read(source(), env)


def test_evaluate_plays_our_own_export_as_the_policy(cli):
    policy = cartpole_policy()
    tp.export(policy, "policy.onnx")
    code, out, err = cli(
        "evaluate", "policy.onnx", "--env", "CartPole-v1", "--episodes", 2, "--json"
    )
    assert code == 0, err
    expected = tp.evaluate(policy, "CartPole-v1", episodes=2, quiet=True).mean
    assert json.loads(out)["mean_return"] == expected


@pytest.mark.parametrize("name", OBSERVATION_SPACES)
def test_our_own_export_reads_every_kind_of_observation(name):
    space = OBSERVATION_SPACES[name]
    env = functools.partial(Spaces, space)
    schema = load_task(env).schema
    build = GraphBuilder(len(schema.columns))
    root = build.split(
        np.eye(len(schema.columns))[0], 0.5, yes=build.class_leaf(1), no=build.class_leaf(0)
    )
    tp.export(TreePolicy(build.build(root), schema), "policy.onnx")
    space.seed(0)
    seen = [space.sample() for _ in range(20)]
    expected = [spaces.flatten(space, one)[0] > 0.5 for one in seen]
    assert read("policy.onnx", env).act_batch(seen).tolist() == expected


def write_project():
    Path("project/weights").mkdir(parents=True)
    np.save("project/weights/best.npy", WEIGHTS)
    Path("project/diary.txt").write_text("not needed")
    Path("project/scoring_rule.py").write_text("def score(seen, w): return seen @ w")
    Path("project/agent.py").write_text(
        "from pathlib import Path\nimport numpy as np\nfrom scoring_rule import score\n"
        "W = np.load(Path(__file__).parent / 'weights' / 'best.npy')\n"
        "def function(seen): return score(seen, W)\n"
        "class Agent:\n    def predict(self, seen): return function(seen).argmax(), None\n"
        "agent = Agent()\ndef factory(weights=W): return agent\n"
    )


@pytest.mark.parametrize("name", ["function", "Agent", "agent", "factory"])
def test_a_file_names_a_function_a_class_an_object_or_a_factory(name):
    write_project()
    assert list(map(read(f"project/agent.py:{name}").act, SEEN)) == BEST


def test_a_cluster_gets_what_a_teacher_needs():
    write_project()
    write_onnx(save_as_external_data=True, size_threshold=0, location="net.onnx.data")
    name, files = teacher_files(Path("project/agent.py:agent"))
    assert set(files) == {"agent.py", "scoring_rule.py", "weights/best.npy"}
    for sent, content in ((name, files), teacher_files(Path("net.onnx"))):
        unpack(content, Path("worker"))
        assert list(map(read(Path("worker", sent)).act, SEEN)) == BEST


@pytest.mark.slow
def test_a_function_or_an_onnx_file_needs_no_torch():
    write_project()
    code = (
        "import sys, treepolicy as tp\n"
        f"tp.evaluate(['project/agent.py:agent', {write_onnx()!r}], {SIGN!r}, episodes=1)\n"
        "print({'torch', 'stable_baselines3'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.slow
def test_the_manuals_cleanrl_agent_is_distilled(cli):
    manual = (Path(__file__).parents[2] / "docs/teachers.md").read_text(encoding="utf-8")
    source = re.search(r"```python\n(# agent\.py.*?)```", manual, re.DOTALL)[1]
    Path("agent.py").write_text(source)
    exec(source, names := {})
    weights = {key: 0 * value for key, value in names["Agent"]().state_dict().items()}
    weights["actor.0.weight"][0] = torch.tensor([0.1, 0.3, 3, 1])  # It balances the pole.
    weights["actor.2.weight"][1, 0] = 1
    torch.save(weights, "agent.cleanrl_model")
    command = re.search(r"^treepolicy (train .*agent\.py.*)", manual, re.MULTILINE)[1].split()
    code, _, err = cli(
        *command, "--max-episode-steps", 60, "-n", 2_000, "--no-simplify", "-o", "run"
    )
    assert code == 0, err
    result = json.loads(Path("run/evaluation.json").read_text())
    assert result["teacher"]["mean_return"] == 60 and result["mean_return"] > 55


@pytest.mark.slow
def test_luck_is_not_taken_for_a_bad_teacher(recwarn):
    def basic_strategy(seen):
        total, dealer, has_ace = seen
        return int(total < (18 if has_ace else 13 if 2 <= dealer <= 6 else 17))

    class Gamble(gym.Wrapper):
        def __init__(self):
            super().__init__(Sign())

        def step(self, action):
            seen, reward, *rest = self.env.step(action)
            return seen, reward + self.np_random.normal(0, 3), *rest

    for env, teacher in (("Blackjack-v1", basic_strategy), (Gamble, lambda x: int(sum(x) > 0))):
        with Evaluator(load_task(env), max_steps=10**6) as evaluator:
            returns = evaluator.play(read(teacher, env), range(200)).returns
            for seed in range(20):
                warn_if_weak(returns, evaluator, seed)
    assert not [warning for warning in recwarn if "badly" in str(warning.message)]


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_torchscript_is_a_module_like_any_other():
    torch.jit.script(linear()).save("net.pt")
    traced = torch.jit.trace(linear(), torch.zeros(1, 2))
    for source in (torch.jit.load("net.pt"), traced, module(actor=traced)):
        np.testing.assert_allclose(read(source).outputs(SEEN), SCORES, atol=1e-6)


def test_a_distribution_without_a_mode_is_refused():
    def squashed(_, seen):
        normal = torch.distributions.Normal(seen, 1)
        return torch.distributions.TransformedDistribution(
            normal, torch.distributions.TanhTransform()
        )

    with pytest.raises(TeacherError, match="does not implement mode"):
        read(module(squashed), Track)


@pytest.mark.parametrize(
    "names", [("pos", "goal"), ("obs_pos", "obs.goal"), ("pos", "target")], ids=str
)
def test_onnx_inputs_go_by_their_keys_and_a_value_is_no_action(names):
    tensors = [
        helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n", 1])
        for name in (*names, "value", "mean")
    ]
    nodes = [helper.make_node("Add", names, ["value"]), helper.make_node("Sub", names, ["mean"])]
    graph = helper.make_graph(nodes, "net", tensors[:2], tensors[2:])
    save(
        helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]),
        "a.onnx",
    )
    number = spaces.Box(-9, 9)
    teacher = read("a.onnx", Spaces(spaces.Dict({"goal": number, "pos": number}), number))
    assert teacher.act({"pos": [5], "goal": [2]}).tolist() == [3]
