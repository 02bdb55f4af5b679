max_splits: 1
validation_episodes: 150
softness: 0.2
