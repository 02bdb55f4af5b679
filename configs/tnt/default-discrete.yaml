# Also for viper.
max_splits: 16
rounds: 15
validation_episodes: 60
