# Tuned with --action-mask. There are 300 ways to start. At a constant learning rate the policy goes
# on losing and finding a few of them.
n_timesteps: 140_000
n_epochs: 6
gamma: 0.95
gae_lambda: 0.9
learning_rate: lin_0.004
ent_coef: 0.03
validations: 2
validation_episodes: 300
distillation: {patience: 3}
