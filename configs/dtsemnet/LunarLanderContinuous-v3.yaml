depth: 4
n_timesteps: 300_000
validations: 10
learning_rate: lin_0.003
net_arch: [96, 96]
learning_starts: 5_000
