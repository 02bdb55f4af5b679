max_splits: 15
