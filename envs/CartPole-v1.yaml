features:
  - {name: cart_position, unit: m}
  - {name: cart_velocity, unit: m/s}
  - {name: pole_angle, unit: rad}
  - {name: pole_angular_velocity, unit: rad/s}
actions:
  - push_left
  - push_right
best_return: 500
step_seconds: 0.02
