max_splits: 64
rounds: 20
steps_per_round: 5_000
max_samples: 40_000
softness: 0.2
fresh_start_every: 0
tnt: {rounds: 1, sweeps: 1}
