max_splits: 3
rounds: 4
validation_episodes: 5
