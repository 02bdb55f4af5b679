# On the digits of the state, PPO often stays with the first route that it finds. DQN does not.
algo: dqn
depth: 5
n_timesteps: 50_000
validations: 5
