# The only reward comes at the goal, and a short horizon makes each wasted step count.
n_timesteps: 20_000
n_steps: 32
batch_size: 128
n_epochs: 4
gamma: 0.9
learning_rate: lin_0.003
ent_coef: 0.02
validations: 5
validation_episodes: 20
