max_splits: 4
rounds: 30
validation_episodes: 150
softness: 0.3
