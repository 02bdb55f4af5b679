max_splits: 24
rounds: 4
steps_per_round: 1_500
validation_episodes: 100
simplification: {n_timesteps: 12_000}
