features:
  - position
  - velocity
actions:
  - force
