# Random actions seldom reach the goal, so each rollout is longer than in the other small grids.
n_timesteps: 70_000
n_steps: 64
batch_size: 256
n_epochs: 4
gamma: 0.97
learning_rate: 0.002
ent_coef: 0.01
validations: 7
validation_episodes: 20
patience: 2
