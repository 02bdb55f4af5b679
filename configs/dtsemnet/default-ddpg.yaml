depth: 3
n_timesteps: 100_000
learning_rate: lin_0.004
critic_lr_scale: 0.5
net_arch: [64, 64]
batch_size: 256
buffer_size: 300_000
learning_starts: 2_000
train_freq: 8
gradient_steps: 16
n_steps: 3
tau: 0.02
noise_std: 0.2
