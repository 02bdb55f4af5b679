max_splits: 31
rounds: 14
steps_per_round: 5_000
max_samples: 50_000
validation_episodes: 12
fresh_start_every: 0
