max_splits: 31
