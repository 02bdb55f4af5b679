depth: 4
n_timesteps: 300_000
validations: 8
validation_episodes: 100
gae_lambda: 0.94
critic_lr_scale: 0.1
ent_coef: 0
