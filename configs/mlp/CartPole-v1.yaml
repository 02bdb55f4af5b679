n_timesteps: 100_000
n_envs: 8
n_steps: 64
batch_size: 256
gamma: 0.98
gae_lambda: 0.9
ent_coef: 0
