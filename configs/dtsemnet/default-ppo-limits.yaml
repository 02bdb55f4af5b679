# Goes over default-ppo when the run has limits, also for a teacher. A limit is on a whole episode,
# so credit has to reach far back; and noise in the actions would spend what the limits allow.
n_envs: 8
n_steps: 256
gae_lambda: 0.98
ent_coef: 0
