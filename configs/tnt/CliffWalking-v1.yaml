max_splits: 3
rounds: 3
steps_per_round: 300
validation_episodes: 2
simplification: {n_timesteps: 10_000}
