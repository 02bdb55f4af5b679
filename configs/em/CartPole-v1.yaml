max_splits: 1
validation_episodes: 150
