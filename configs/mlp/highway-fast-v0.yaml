# A step takes some 30 ms, so few are played and each is learned from often.
algo: dqn
n_timesteps: 9_000
n_envs: 1
net_arch: [128, 128]
learning_rate: lin_0.001
batch_size: 128
learning_starts: 400
train_freq: 1
gradient_steps: 1
n_steps: 2
gamma: 0.9
target_update_interval: 100
exploration_fraction: 0.4
exploration_final_eps: 0.08
normalize_reward: false
validations: 1
validation_episodes: 10
