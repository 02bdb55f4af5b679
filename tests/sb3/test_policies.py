"""Stock algorithms with "DTSemNetPolicy", used as a Stable-Baselines3 user would."""

import functools

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

import treepolicy as tp
from tests.tasks import OBSERVATION_SPACES, Sign, Spaces, Track, Wide
from treepolicy.errors import InputError, PolicyError, TeacherError, UnsupportedError
from treepolicy.sb3 import TopKSAC

REPLAY = {"buffer_size": 4_000, "batch_size": 64, "train_freq": 2, "learning_starts": 200}
NOISE = {"action_noise": NormalActionNoise(np.zeros(2), np.full(2, 0.3))}
CASES = {
    "ppo": (PPO, Sign, 2_000, {"n_steps": 32, "batch_size": 256}),
    "a2c": (A2C, Sign, 6_000, {}),
    "dqn": (DQN, Sign, 3_000, REPLAY),
    "ppo-box": (PPO, Track, 4_000, {"n_steps": 32, "batch_size": 256}),
    "a2c-box": (A2C, Track, 10_000, {}),
    "sac": (SAC, Track, 4_000, REPLAY | {"ent_coef": 0.05}),
    "topk-sac": (TopKSAC, Track, 3_000, REPLAY | {"ent_coef": 0.05}),
    "td3": (TD3, Track, 5_000, REPLAY | NOISE),
    "ddpg": (DDPG, Track, 4_000, REPLAY | NOISE),
}
# Acting at random earns 4 on Sign and -35 on Track, and the best constant action 4 and -5.3.
GOOD_RETURN = {Sign: 7.2, Track: -2.5}
X = np.random.default_rng(0).uniform(-1.5, 1.5, (500, 2)).astype(np.float32)

each_algorithm = pytest.mark.parametrize(
    "case", [pytest.param(case, marks=pytest.mark.xdist_group(case)) for case in CASES]
)


def vectorised(make, count=8):
    return DummyVecEnv([lambda: Monitor(make())] * count)


@functools.cache
def trained(case):
    algorithm, env, steps, settings = CASES[case]
    model = algorithm(
        "DTSemNetPolicy",
        vectorised(env),
        learning_rate=0.02,
        gamma=0.0,
        seed=0,
        policy_kwargs={"depth": 2, "net_arch": [32, 32]},
        **settings,
    )
    return model.learn(steps)


def actions(model, observations=X):
    return model.predict(observations, deterministic=True)[0]


@each_algorithm
@pytest.mark.slow
def test_it_learns(case):
    env = CASES[case][1]
    assert tp.evaluate(tp.extract(trained(case)), env=env, episodes=20).mean > GOOD_RETURN[env]


@each_algorithm
@pytest.mark.slow
def test_the_extracted_tree_acts_as_the_model_does(case):
    model = trained(case)
    np.testing.assert_allclose(tp.extract(model).act_batch(X), actions(model), atol=1e-5)


@each_algorithm
@pytest.mark.slow
def test_it_survives_both_kinds_of_saving_and_goes_on_learning(case):
    model = trained(case)
    model.save("model.zip")
    model.policy.save("policy.pt")
    loaded = type(model).load("model.zip", vectorised(CASES[case][1]))
    for copy in (loaded, type(model.policy).load("policy.pt")):
        np.testing.assert_array_equal(actions(copy), actions(model))
    assert type(loaded.policy).__module__ == "treepolicy.sb3"
    assert tp.extract(loaded, vec_normalize=False) == tp.extract(model)
    assert tp.extract(loaded.learn(400)) != tp.extract(model)


@pytest.mark.slow
def test_it_learns_with_32_features_and_30_actions():
    run = tp.train(
        Wide,
        n_timesteps=40_000,
        hyperparams={"gamma": 0, "n_steps": 64, "validations": 2, "learning_rate": 0.05},
        simplify=False,
        quiet=True,
    )
    assert run.evaluation["mean_return"] > 4  # Of 8. At random: 0.27.


@pytest.mark.parametrize("algorithm", [PPO, SAC])
@pytest.mark.slow
def test_extraction_is_exact_beyond_the_clip_of_vec_normalize(algorithm):
    venv = VecNormalize(vectorised(Track, 2), clip_obs=1.5)
    settings = {"n_steps": 32} if algorithm is PPO else REPLAY
    model = algorithm("DTSemNetPolicy", venv, learning_rate=0.02, seed=0, **settings).learn(256)
    far = 20 * X
    expected = actions(model, venv.normalize_obs(far))
    np.testing.assert_allclose(tp.extract(model).act_batch(far), expected, atol=1e-4)


def test_a_loaded_model_asks_for_the_statistics_that_it_was_trained_with():
    venv = VecNormalize(vectorised(Sign))
    model = PPO("DTSemNetPolicy", venv, n_steps=8, seed=0).learn(64)
    model.save("model.zip"), venv.save("statistics.pkl")
    loaded = PPO.load("model.zip")
    with pytest.raises(InputError, match="vec_normalize="):
        tp.extract(loaded)
    statistics = VecNormalize.load("statistics.pkl", vectorised(Sign))
    assert tp.extract(loaded, vec_normalize=statistics, env=Sign) == tp.extract(model)


@pytest.mark.parametrize("env", [None, Track()], ids=["alone", "with an env"])
def test_a_loaded_off_policy_model_must_be_told_its_statistics(env):
    (model := SAC("DTSemNetPolicy", Track(), seed=0, **REPLAY).learn(4)).save("model.zip")
    with pytest.raises(InputError, match="vec_normalize="):
        tp.extract(SAC.load("model.zip", env))
    assert tp.extract(SAC.load("model.zip", env), vec_normalize=False, env=Track) == tp.extract(
        model
    )


def test_an_off_policy_model_that_left_its_vec_normalize_is_not_read_as_if_it_had_none():
    venv = VecNormalize(vectorised(Track, 1))
    (model := SAC("DTSemNetPolicy", venv, seed=0, **REPLAY).learn(8)).save("model.zip")
    loaded = SAC.load("model.zip", Track(), force_reset=False)
    with pytest.raises(InputError, match="trained under VecNormalize"):
        tp.extract(loaded)
    assert tp.extract(loaded, vec_normalize=venv) == tp.extract(model)


@pytest.mark.parametrize(("algorithm", "env"), [(PPO, Sign), (DQN, Sign), (SAC, Track)])
@pytest.mark.parametrize("is_normalised", [False, True])
def test_the_path_of_a_checkpoint_is_its_tree(algorithm, env, is_normalised):
    venv = VecNormalize(vectorised(env, 1)) if is_normalised else vectorised(env, 1)
    settings = {"n_steps": 64, "n_epochs": 1} if algorithm is PPO else REPLAY
    (model := algorithm("DTSemNetPolicy", venv, seed=0, **settings).learn(64)).save("model.zip")
    if is_normalised:
        venv.save("vecnormalize.pkl")
    expected = actions(model, venv.normalize_obs(X) if is_normalised else X)
    for policy in (tp.extract("model.zip"), tp.load("model.zip", env=env)):
        np.testing.assert_allclose(policy.act_batch(X), expected, atol=1e-4)


def test_a_checkpoint_without_its_statistics_or_without_a_tree_is_refused():
    venv = VecNormalize(vectorised(Sign, 1))
    PPO("DTSemNetPolicy", venv, n_steps=64, n_epochs=1).learn(64).save("tree.zip")
    with pytest.raises(tp.TreePolicyError, match="statistics are missing"):
        tp.extract("tree.zip")
    PPO("MlpPolicy", Sign()).save("network.zip")
    with pytest.raises(UnsupportedError, match="holds no tree"):
        tp.extract("network.zip")


@pytest.mark.parametrize("name", ["matrix", "multi_discrete", "multi_binary", "dict"])
def test_extraction_follows_the_encoding_of_stable_baselines(name):
    space = OBSERVATION_SPACES[name]
    model = PPO("DTSemNetPolicy", Spaces(space), n_steps=64, learning_rate=0.05, seed=0).learn(64)
    policy, observations = tp.extract(model), [space.sample() for _ in range(60)]
    expected = [int(actions(model, one)) for one in observations]
    assert len(set(expected)) == 2
    assert [policy.act(one) for one in observations] == expected


@pytest.mark.slow
def test_callbacks_and_evaluate_policy_work_as_with_an_mlp():
    callback = EvalCallback(
        Monitor(gym.make("CartPole-v1")), eval_freq=64, best_model_save_path="."
    )
    model = PPO("DTSemNetPolicy", "CartPole-v1", n_steps=64, seed=0).learn(128, callback)
    policy = tp.extract(PPO.load("best_model.zip"), env="CartPole-v1")
    assert tp.extract(model).schema.column_names[2] == "pole_angle"
    means = []
    for player in (PPO.load("best_model.zip"), policy):
        venv = vectorised(lambda: gym.make("CartPole-v1"), 2)
        venv.seed(0)
        means.append(evaluate_policy(player, venv, n_eval_episodes=4))
    assert means[0] == means[1]


def test_the_critic_learns_at_its_own_rate():
    kwargs = {"critic_lr_scale": 0.1}
    model = PPO(
        "DTSemNetPolicy", Sign(), 0.01, n_steps=64, n_epochs=1, policy_kwargs=kwargs, seed=0
    )
    parameters = (model.policy.trees[0].router.layers[0].weight, model.policy.value_net.weight)
    before = [parameter.detach().clone() for parameter in parameters]
    model.learn(64)
    # Adam's first step moves a weight by its learning rate.
    moves = [
        torch.max(abs(now - then)).item() for now, then in zip(parameters, before, strict=True)
    ]
    assert moves == pytest.approx([0.01, 0.001], rel=0.05)


BOX = spaces.Box(-1, 1, (2,))


@pytest.mark.parametrize(
    ("algorithm", "observations", "action_space", "settings", "cause"),
    [
        (PPO, BOX, BOX, {"use_sde": True}, "gSDE"),
        (SAC, BOX, BOX, {"use_sde": True}, "gSDE"),
        (PPO, BOX, spaces.MultiDiscrete([2, 2], start=[0, 1]), {}, "start at"),
        (DQN, BOX, spaces.Discrete(9), {}, "at most 8 actions"),
        (PPO, BOX, spaces.Discrete(3, start=-1), {}, "start at -1"),
        (PPO, spaces.Box(0, 255, (36, 36, 3), np.uint8), BOX, {}, "image"),
    ],
)
def test_refusals_come_before_training(algorithm, observations, action_space, settings, cause):
    if algorithm is not PPO:
        settings = settings | {"buffer_size": 10}
    with pytest.raises(UnsupportedError, match=cause):
        algorithm("DTSemNetPolicy", Spaces(observations, action_space), **settings)


def test_train_refuses_a_replay_buffer_that_it_cannot_save():
    settings = {"optimize_memory_usage": True, "n_steps": 1}
    settings["replay_buffer_kwargs"] = {"handle_timeout_termination": False}
    with pytest.raises(UnsupportedError, match="lower buffer_size"):
        tp.train(Sign, "dtsemnet", algo="dqn", n_timesteps=64, hyperparams=settings, quiet=True)


def test_an_mlp_has_no_tree_to_extract():
    with pytest.raises(UnsupportedError, match="teacher=model"):
        tp.extract(PPO("MlpPolicy", Sign()))


@pytest.mark.parametrize("names", [None, list("abcd")])
def test_a_tree_on_sb3s_stack_plays_on_ours_unless_its_numbers_lie_otherwise(names):
    def stacked(shape):
        env = Spaces(spaces.Box(-1, 1, shape), spaces.Box(-9, 9))
        env.metadata = {"feature_names": names}
        model = PPO("DTSemNetPolicy", VecFrameStack(DummyVecEnv([lambda: env]), 3), seed=0)
        return model, tp.load(tp.extract(model), env, frame_stack=3)

    model, policy = stacked((4,))
    frames = X[:6].reshape(3, 4)
    expected = model.predict(frames.ravel(), deterministic=True)[0]
    assert policy.act(frames) == pytest.approx(expected, abs=1e-6)
    with pytest.raises(PolicyError, match=r"shape \(2, 6\).* another order"):
        stacked((2, 2))


def test_a_model_normalised_before_its_frames_are_stacked_is_refused_for_that():
    model = PPO("DTSemNetPolicy", VecFrameStack(VecNormalize(DummyVecEnv([Sign])), 3))
    with pytest.raises(TeacherError, match=r"3 frames after normalising.*--frame-stack 3"):
        tp.extract(model)
