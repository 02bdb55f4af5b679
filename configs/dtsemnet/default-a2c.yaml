n_timesteps: 300_000
n_envs: 16
n_steps: 8
learning_rate: lin_0.01
critic_lr_scale: 0.15
ent_coef: 0.005
