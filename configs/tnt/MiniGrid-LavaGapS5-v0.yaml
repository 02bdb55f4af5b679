max_splits: 16
rounds: 4
steps_per_round: 1_000
validation_episodes: 100
simplification: {n_timesteps: 8_000}
