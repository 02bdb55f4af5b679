n_timesteps: 300_000
n_envs: 16
n_steps: 128
batch_size: 512
n_epochs: 8
learning_rate: lin_0.002
ent_coef: 0.005
