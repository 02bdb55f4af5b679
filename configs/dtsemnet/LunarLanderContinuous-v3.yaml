depth: 4
n_timesteps: 400_000
validations: 8
learning_rate: lin_0.002
critic_lr_scale: 0.75
net_arch: [96, 96]
learning_starts: 5_000
target_entropy: -4.0 # With more noise the lander learns to descend slowly, and wastes fuel.
