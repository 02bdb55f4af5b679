"""How many linear programs `check` solves on a full tree of 255 splits over 8 features.

The claims are true and tight, so that no early counterexample ends the search.
"""

import numpy as np

import treepolicy as tp
from benchmarks.common import save_result
from treepolicy.policy import (
    ClassLeaves,
    ContinuousActions,
    DiscreteActions,
    Feature,
    Graph,
    LinearLeaves,
    Schema,
    TreePolicy,
)

N_SPLITS, N_FEATURES = 255, 8
SEEDS = range(3)
WHEN = "x0 + x1 > -0.5"


def full_tree(rng: np.random.Generator, *, linear: bool) -> TreePolicy:
    """Each split halves the samples that reach it, so that every path is real."""
    weights, thresholds = rng.normal(size=(N_SPLITS, N_FEATURES)), np.zeros(N_SPLITS)
    samples = [rng.uniform(-1, 1, size=(20_000, N_FEATURES))]
    for split in range(N_SPLITS):
        sums = samples[split] @ weights[split]
        thresholds[split] = np.median(sums)
        samples += [
            samples[split][sums <= thresholds[split]],
            samples[split][sums > thresholds[split]],
        ]
    children = np.arange(1, 2 * N_SPLITS + 1).reshape(-1, 2)
    if linear:
        # Each leaf spans about ±1 on its own region and more elsewhere, so every path matters.
        gains = rng.normal(size=(N_SPLITS + 1, N_FEATURES))
        outputs = [rows @ gain for rows, gain in zip(samples[N_SPLITS:], gains, strict=True)]
        middle, half = np.array([(y.mean(), np.ptp(y) / 2) for y in outputs]).T
        leaves = LinearLeaves((gains / half[:, None])[:, None], (-middle / half)[:, None])
        actions = ContinuousActions(("u",))
    else:
        # Only the last split of each path rules out `on`, so a proof must follow every path.
        last = np.arange(N_SPLITS // 2, N_SPLITS)
        weights[last, :2], weights[last, 2:], thresholds[last] = -1, weights[last, 2:] / 100, 0.7
        leaves = ClassLeaves(np.arange(N_SPLITS + 1) % 2)
        actions = DiscreteActions.named(["off", "on"])
    features = tuple(Feature(f"x{index}", low=-1, high=1) for index in range(N_FEATURES))
    return TreePolicy(Graph(weights, thresholds, children, leaves), Schema(features, actions))


def proved_bound(policy: TreePolicy) -> float:
    """Raises a bound past each counterexample until it is proved."""
    bound = 2.0
    while example := tp.check(policy, when=WHEN, then=f"abs(u) <= {bound}").counterexample:
        bound = 1.05 * abs(example.action.item())
    return bound


def main() -> None:
    counts: dict[str, list[int]] = {"discrete": [], "continuous": []}
    for seed in SEEDS:
        for kind, found in counts.items():
            policy = full_tree(np.random.default_rng(seed), linear=kind == "continuous")
            then = "action == off" if kind == "discrete" else f"abs(u) <= {proved_bound(policy)}"
            verdicts = tp.check(policy, when=WHEN, then=then)
            if not verdicts:
                raise SystemExit(str(verdicts))
            found.append(verdicts.n_programs)
    save_result("check_cost", {"linear_programs": counts})


if __name__ == "__main__":
    main()
