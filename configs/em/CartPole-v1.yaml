max_splits: 1
