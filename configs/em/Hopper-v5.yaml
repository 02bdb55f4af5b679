max_splits: 15
rounds: 10
steps_per_round: 3_000
validation_episodes: 16
fresh_start_every: 0
