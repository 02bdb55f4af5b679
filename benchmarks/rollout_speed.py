"""Steps a second of a policy against the bare environment, and of two workers against one."""

from benchmarks.common import median_ratio, save_result
from treepolicy.environments.loading import load_with_task
from treepolicy.rollouts.episodes import STEPS
from treepolicy.rollouts.evaluator import Evaluator, Resources

SEEDS = range(96)


def main() -> None:
    policy, task = load_with_task("LunarLander-v3")
    env = task.environment.make()
    with Evaluator(task) as evaluator:
        recorded = {seed: evaluator.play(policy, [seed], STEPS).actions for seed in SEEDS}

    def replay() -> None:
        for seed, actions in recorded.items():
            env.reset(seed=seed)
            for action in actions:
                env.step(action)

    with Evaluator(task, Resources(1)) as one, Evaluator(task, Resources(2)) as two:
        results = {
            "splits": policy.n_splits,
            "steps": sum(map(len, recorded.values())),
            "share_of_bare_speed": median_ratio(replay, lambda: one.play(policy, SEEDS)),
            "two_workers_over_one": median_ratio(
                lambda: one.play(policy, SEEDS), lambda: two.play(policy, SEEDS)
            ),
        }
    save_result("rollout_speed", results)


if __name__ == "__main__":
    main()
