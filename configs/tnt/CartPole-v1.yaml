max_splits: 4
