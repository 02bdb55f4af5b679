n_timesteps: 600_000
validations: 12
n_steps: 256
gamma: 0.999
gae_lambda: 0.98
ent_coef: 0.01
