max_splits: 7
rounds: 18
validation_episodes: 120
