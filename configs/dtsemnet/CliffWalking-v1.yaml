# A fall costs so much that a policy soon stops going down, and never finds the goal. Much entropy
# keeps it looking. It then learns the safe path, and simplifying moves that to the cliff's edge.
depth: 3
n_timesteps: 100_000
batch_size: 256
n_epochs: 4
gamma: 0.995
gae_lambda: 0.8
learning_rate: 0.06
critic_lr_scale: 0.1
ent_coef: 0.12
validations: 49
validation_episodes: 2
patience: 0
simplification: {n_timesteps: 200_000, max_splits: 3}
