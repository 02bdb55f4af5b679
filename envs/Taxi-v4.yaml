features:
  - state
actions:
  - south
  - north
  - east
  - west
  - pick_up
  - drop_off
