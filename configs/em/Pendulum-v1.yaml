max_splits: 7
rounds: 45
validation_episodes: 120
steps_per_round: 2_000
