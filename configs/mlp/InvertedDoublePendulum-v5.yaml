# PPO learns to balance in a fraction of the CPU time that SAC takes.
algo: ppo
patience: 3
gamma: 0.98
ent_coef: 0
validation_episodes: 30
