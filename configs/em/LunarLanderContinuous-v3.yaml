max_splits: 3
