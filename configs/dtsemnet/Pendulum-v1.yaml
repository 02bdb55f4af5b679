depth: 3
n_timesteps: 60_000
validations: 12
validation_episodes: 50
learning_rate: lin_0.006
gamma: 0.98
n_steps: 2
normalize_reward: false
