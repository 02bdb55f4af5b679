# On the digits of the state, PPO often stays with the first route that it finds. DQN does not.
# Version 0.1 used PPO here, so settings given without an `algo` are still taken as PPO's.
only_unchanged: true
algo: dqn
depth: 5
n_timesteps: 50_000
validations: 5
