# This environment has no time limit: pass --max-episode-steps.
features:
  - state
actions:
  - up
  - right
  - down
  - left
