depth: 6
n_timesteps: 600_000
validations: 12
validation_episodes: 20
learning_rate: lin_0.002
net_arch: [128, 128]
learning_starts: 10_000
gamma: 0.985
