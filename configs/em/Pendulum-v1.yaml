max_splits: 7
validation_episodes: 60
