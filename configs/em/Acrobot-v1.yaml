max_splits: 7
validation_episodes: 150
gap_power: 0.5
