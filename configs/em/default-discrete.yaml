# Also for dtsemnet with a teacher. Many quick fits, raced on return, beat a few thorough ones.
max_splits: 7
validation_episodes: 60
em: {rows_per_leaf: 700, restarts: 2, iterations: 12, polish_iterations: 12}
dtsemnet: {epochs: 10, batch_size: 256}
