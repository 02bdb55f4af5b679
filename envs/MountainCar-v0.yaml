features:
  - position
  - velocity
actions:
  - push_left
  - coast
  - push_right
