max_splits: 7
validation_episodes: 100
softness: 0.2
