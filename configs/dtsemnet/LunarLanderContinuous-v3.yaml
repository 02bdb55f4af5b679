depth: 4
n_timesteps: 500_000
validations: 16
validation_episodes: 200
learning_rate: lin_0.003
net_arch: [96, 96]
n_critics: 1 # The lower of two critics is so wary of the ground that some seeds only hover.
buffer_size: 80_000 # A small critic does better once the early crashes are forgotten.
learning_starts: 5_000
target_entropy: -3.0
normalize_reward: false
