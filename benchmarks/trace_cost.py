"""What keeping every step costs: time against a plain evaluation, memory, and a replay's size.

python -m benchmarks.trace_cost
"""

import tracemalloc

import treepolicy as tp
from benchmarks.common import median_ratio, save_result
from treepolicy.environments.loading import load_task
from treepolicy.environments.seeds import evaluation_seeds
from treepolicy.rollouts.episodes import Recording
from treepolicy.rollouts.evaluator import Evaluator

ENV = "LunarLander-v3"
EPISODES = 15

# A short policy leaves the least other work to hide the trace's cost behind. This one only hovers.
HOVER = """
if y_velocity + 0.5 * y < 0.4:
    action = fire_main
elif angle + angular_velocity - 0.3 * x - 0.6 * x_velocity > 0.05:
    action = fire_right
elif angle + angular_velocity - 0.3 * x - 0.6 * x_velocity < -0.05:
    action = fire_left
else:
    action = do_nothing
"""


def peak_kilobytes(policy: tp.TreePolicy, steps: int, *, trace: bool) -> float:
    """Of three episodes cut at `steps`. Loading is left out: its own peak would hide theirs."""
    with Evaluator(load_task(ENV, max_episode_steps=steps)) as evaluator:
        tracemalloc.start()
        evaluator.play(policy, evaluation_seeds(3), Recording(visits=True, steps=trace))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return round(peak / 1e3, 1)


def main() -> None:
    policy = tp.from_rules(HOVER, ENV)
    plain = tp.evaluate(policy, episodes=EPISODES, quiet=True)
    timing = median_ratio(
        lambda: tp.evaluate(policy, episodes=EPISODES, trace=True, quiet=True).steps(),
        lambda: tp.evaluate(policy, episodes=EPISODES, quiet=True),
    )
    longest = plain.lengths.argmax()
    page = tp.replay(policy, seed=int(plain.seeds[longest]))
    results = {
        "trace_over_plain": timing | {"steps": int(plain.lengths.sum())},
        "peak_kilobytes": {
            f"{kind}, {steps} steps": peak_kilobytes(policy, steps, trace=kind == "traced")
            for kind in ("plain", "traced")
            for steps in (100, 1_000)
        },
        "replay": {
            "steps": int(plain.lengths[longest]),
            "megabytes": round(len(page.html.encode()) / 1e6, 2),
        },
    }
    save_result("trace_cost", results)


if __name__ == "__main__":
    main()
