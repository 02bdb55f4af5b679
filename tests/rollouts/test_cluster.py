"""A real scheduler and real workers, on 127.0.0.1."""

import os
import signal
import time
from pathlib import Path

import numpy as np
import pytest

import treepolicy as tp
from tests.search.quizzes import Quiz, bloated_quiz_policy
from tests.tasks import QUICK, Sign
from treepolicy.errors import EnvError, InputError

distributed = pytest.importorskip("distributed")
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def scheduler(tmp_path_factory):
    with distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        worker_dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        local_directory=str(tmp_path_factory.mktemp("dask")),
    ) as cluster:
        yield cluster.scheduler_address


def test_each_worker_keeps_its_environment_open_and_one_may_die(scheduler):
    here, log, killed = os.getpid(), Path("made").absolute(), Path("killed").absolute()

    class Mortal(Quiz):
        def __init__(self):
            with log.open("a") as file:
                print(os.getpid(), file=file)

        def reset(self, *, seed=None, options=None):
            if seed == 50_030 and os.getpid() != here and not killed.exists():
                killed.touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return super().reset(seed=seed)

    remote = tp.evaluate(bloated_quiz_policy(), Mortal, scheduler=scheduler, trace=True)
    assert remote.steps().equals(tp.evaluate(bloated_quiz_policy(), Quiz).steps())
    workers = [pid for pid in log.read_text().split() if int(pid) != here]
    assert killed.exists() and 2 <= len(workers) == len(set(workers))


def test_simplify_gives_the_same_rules_as_one_process(scheduler):
    settings = {"env": Quiz, "n_timesteps": 2_000, "test": False, "quiet": True}
    here, remote = (
        tp.simplify(bloated_quiz_policy(), **settings, **where).to_dict()
        for where in ({"workers": 1}, {"scheduler": scheduler})
    )
    assert here == remote and here["n_terms"] < 12


@pytest.mark.parametrize("method", ["dtsemnet", "viper"])
def test_train_gives_the_same_run_anywhere(scheduler, method):
    settings = {"hyperparams": QUICK | {"n_timesteps": 768, "validations": 2}}
    places = [{}, {"scheduler": scheduler}]
    if method == "viper":
        brief = {"rounds": 2, "steps_per_round": 80, "validation_episodes": 8, "exploration": 0.2}
        settings = {"teacher": lambda seen: int(seen.sum() > 0), "hyperparams": brief}
        places.append({"workers": 2})
    here, *others = (tp.train(Sign, method, simplify=False, **settings, **at) for at in places)
    assert all((run.policy, run.evaluation) == (here.policy, here.evaluation) for run in others)


def test_a_fault_in_a_worker_is_named(scheduler):
    class Broken(Quiz):
        def reset(self, *, seed=None, options=None):
            return super().reset(seed=seed // (seed != 50_001))

    with pytest.raises(EnvError, match="seed 50001 failed: ZeroDivisionError"):
        tp.evaluate(bloated_quiz_policy(), Broken, scheduler=scheduler)


def test_an_address_that_is_none_is_refused():
    with pytest.raises(InputError, match="Cannot reach a Dask scheduler"):
        tp.evaluate("CartPole-v1", scheduler="nonsense://127.0.0.1:1")


def test_the_threads_of_a_worker_do_not_share_the_global_generators():
    class Noisy(Quiz):
        def step(self, action):
            time.sleep(0.002)
            observation, _, *rest = super().step(action)
            return observation, np.random.normal(), *rest

    settings = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=4, processes=False, **settings
    ) as cluster:
        remote = tp.evaluate("random", Noisy, episodes=16, scheduler=cluster.scheduler_address)
    assert remote.returns.tolist() == tp.evaluate("random", Noisy, episodes=16).returns.tolist()
