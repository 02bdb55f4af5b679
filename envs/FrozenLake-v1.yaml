# Row 0 is at the top. The sizes are read from the environment, so any map will do.
features:
  - name: state
    digits:
      - {name: row, size: nrow}
      - {name: column, size: ncol}
actions:
  - left
  - down
  - right
  - up
best_return: 1
