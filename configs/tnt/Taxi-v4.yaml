# There are 300 ways to start, and a wrong action in one of them costs 200. So validation sees most
# of them, and soft targets let the student choose among routes that are equally short.
max_splits: 56
rounds: 12
distillation: {validation_episodes: 1_000}
softness: 0.01
gap_power: 0
simplification: {n_timesteps: 60_000, tolerance: 0}
