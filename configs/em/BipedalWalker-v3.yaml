max_splits: 3
rounds: 6
steps_per_round: 6_000
validation_episodes: 20
# The teacher clips, but students that clip fall more often on validation episodes.
output_rule: tanh
