# A policy first crosses only where the gap is straight ahead. Entropy and time get it past that.
n_timesteps: 50_000
n_steps: 32
batch_size: 128
n_epochs: 4
gamma: 0.9
learning_rate: lin_0.003
ent_coef: 0.04
validations: 5
validation_episodes: 30
patience: 0
