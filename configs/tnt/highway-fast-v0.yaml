max_splits: 16
rounds: 3
steps_per_round: 700
validation_episodes: 16
softness: 0.2
simplification: {n_timesteps: 500}
