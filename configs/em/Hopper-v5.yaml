max_splits: 15
rounds: 30
steps_per_round: 4_000
max_samples: 50_000
validation_episodes: 30
fresh_start_every: 6 # Warm starts improve a tree, but never leave a poor shape.
exploration: 0.05
em: {rows_per_leaf: 1_500}
