max_splits: 15
rounds: 12
steps_per_round: 5_000
max_samples: 50_000
validation_episodes: 24
fresh_start_every: 0
exploration: 0.05
em: {rows_per_leaf: 1_500}
