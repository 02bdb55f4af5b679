# Tuned with --action-mask. There are 300 ways to start, and validation should see most of them.
n_timesteps: 100_000
n_epochs: 6
gamma: 0.95
gae_lambda: 0.9
learning_rate: 0.003
ent_coef: 0.03
validations: 5
validation_episodes: 500
