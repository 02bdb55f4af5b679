features:
  - {name: cart_position, unit: m}
  - {name: pole_angle, unit: rad}
  - {name: cart_velocity, unit: m/s}
  - {name: pole_angular_velocity, unit: rad/s}
actions:
  - force
best_return: 1000
