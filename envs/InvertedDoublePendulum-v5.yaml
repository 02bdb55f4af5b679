features:
  - {name: cart_position, unit: m}
  - sin_lower
  - sin_upper
  - cos_lower
  - cos_upper
  - {name: cart_velocity, unit: m/s}
  - {name: lower_angular_velocity, unit: rad/s}
  - {name: upper_angular_velocity, unit: rad/s}
  - {name: constraint_force, unit: N}
actions:
  - force
