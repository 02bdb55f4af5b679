max_splits: 4
rounds: 60
validation_episodes: 150
softness: 0.3
# Four splits cannot also serve the states of earlier, falling students, so those are forgotten.
max_samples: 2_000
memory: 0.3
