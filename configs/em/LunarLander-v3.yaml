max_splits: 7
rounds: 15
