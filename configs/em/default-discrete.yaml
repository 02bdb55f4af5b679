max_splits: 7
