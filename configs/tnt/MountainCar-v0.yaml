max_splits: 8
validation_episodes: 100
