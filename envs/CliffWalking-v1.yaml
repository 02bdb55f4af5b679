# This environment has no time limit: pass --max-episode-steps. It learns with --policy tnt.
# Row 0 is at the top.
features:
  - name: state
    digits:
      - {name: row, size: 4}
      - {name: column, size: 12}
actions:
  - up
  - right
  - down
  - left
best_return: -13
