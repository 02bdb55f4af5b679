depth: 6
n_timesteps: 800_000
validations: 16
validation_episodes: 12
learning_rate: lin_0.002
net_arch: [128, 128]
learning_starts: 10_000
gradient_steps: 32
gamma: 0.98
normalize_reward: false
