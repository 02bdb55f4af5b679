depth: 4
n_timesteps: 1_000_000
validations: 20
validation_episodes: 100
n_steps: 256
gamma: 0.999
gae_lambda: 0.98
ent_coef: 0.01
