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
actions:
  - main_engine
  - side_engines
step_seconds: 0.02
