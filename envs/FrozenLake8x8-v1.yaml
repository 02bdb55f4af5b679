features:
  - state
actions:
  - left
  - down
  - right
  - up
best_return: 1
