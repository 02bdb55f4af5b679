max_splits: 7
rounds: 15
validation_episodes: 200
