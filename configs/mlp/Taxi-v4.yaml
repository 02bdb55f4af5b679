# Tuned with --action-mask. There are 300 ways to start, and the last few are learned late, so an
# earlier checkpoint may look as good on its first episodes and still fail now and then.
n_timesteps: 140_000
n_epochs: 6
gamma: 0.95
gae_lambda: 0.9
learning_rate: 0.003
ent_coef: 0.03
validations: 2
validation_episodes: 300
distillation: {patience: 3}
