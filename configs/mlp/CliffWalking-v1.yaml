# A fall costs so much that a policy soon stops going down, and never finds the goal. Much entropy
# keeps it looking, and then lets it try the rows nearer the cliff.
n_timesteps: 500_000
batch_size: 256
n_epochs: 4
gamma: 0.995
gae_lambda: 0.8
learning_rate: 0.003
ent_coef: 0.35
validations: 80
validation_episodes: 2
patience: 0  # It stops at the best return.
