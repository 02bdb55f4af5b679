max_splits: 16
rounds: 10
validation_episodes: 100
