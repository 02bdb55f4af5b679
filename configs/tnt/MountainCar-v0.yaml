max_splits: 8
