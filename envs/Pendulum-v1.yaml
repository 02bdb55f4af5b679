# The angle is 0 when the pendulum is upright.
features:
  - cos_angle
  - sin_angle
  - {name: angular_velocity, unit: rad/s}
actions:
  - {name: torque, unit: N m}
step_seconds: 0.05
