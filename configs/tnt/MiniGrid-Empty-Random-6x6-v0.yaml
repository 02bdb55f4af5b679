max_splits: 8
rounds: 4
steps_per_round: 1_000
validation_episodes: 200
simplification: {n_timesteps: 8_000}
