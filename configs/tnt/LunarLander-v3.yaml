max_splits: 64
