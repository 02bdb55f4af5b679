max_splits: 16
