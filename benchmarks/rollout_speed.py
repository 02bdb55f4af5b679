"""Steps a second of a policy against the bare environment, and of two workers against one."""

from benchmarks.common import median_ratio, save_result
from treepolicy.environments.loading import load_with_task
from treepolicy.evaluation.play import play
from treepolicy.evaluation.pool import EpisodePool

SEEDS = range(96)


def main() -> None:
    policy, task = load_with_task("LunarLander-v3")
    env = task.environment.make()
    recorded = {seed: [] for seed in SEEDS}
    for seed, actions in recorded.items():
        play(policy.act, env, [seed], lambda _, action, *__, log=actions: log.append(action))

    def replay() -> None:
        for seed, actions in recorded.items():
            env.reset(seed=seed)
            for action in actions:
                env.step(action)

    with EpisodePool(task.environment, 1) as one, EpisodePool(task.environment, 2) as two:
        results = {
            "splits": policy.n_splits,
            "steps": sum(map(len, recorded.values())),
            "share_of_bare_speed": median_ratio(replay, lambda: one.play([policy], SEEDS)),
            "two_workers_over_one": median_ratio(
                lambda: one.play([policy], SEEDS), lambda: two.play([policy], SEEDS)
            ),
        }
    save_result("rollout_speed", results)


if __name__ == "__main__":
    main()
