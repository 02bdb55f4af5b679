# Trees want a far higher learning rate than MLPs do, so the critic gets a fraction of it.
# Without a depth, the tree gets two leaves for each action, and at least depth 3.
n_timesteps: 200_000
n_envs: 16
n_steps: 128
batch_size: 512
n_epochs: 6
learning_rate: lin_0.02
critic_lr_scale: 0.15
ent_coef: 0.005
