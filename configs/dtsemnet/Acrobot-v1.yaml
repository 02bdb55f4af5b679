depth: 3
n_timesteps: 200_000
validations: 12
gae_lambda: 0.94
ent_coef: 0
