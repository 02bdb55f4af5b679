# Positions and velocities are in the environment's own scaled units; the pad is at (0, 0).
features:
  - x
  - y
  - x_velocity
  - y_velocity
  - {name: angle, unit: rad}
  - angular_velocity
  - {name: right_leg_contact, kind: flag}
  - {name: left_leg_contact, kind: flag}
# fire_left pushes the lander to the left, and fire_right to the right.
actions:
  - do_nothing
  - fire_left
  - fire_main
  - fire_right
step_seconds: 0.02
