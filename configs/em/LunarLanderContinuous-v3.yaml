max_splits: 3
rounds: 10
validation_episodes: 60
