max_splits: 7
rounds: 15
softness: 0
