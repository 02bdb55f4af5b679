features:
  - {name: tip_angle, unit: rad}
  - {name: rotor1_angle, unit: rad}
  - {name: rotor2_angle, unit: rad}
  - {name: x_velocity, unit: m/s}
  - {name: y_velocity, unit: m/s}
  - {name: tip_angular_velocity, unit: rad/s}
  - {name: rotor1_angular_velocity, unit: rad/s}
  - {name: rotor2_angular_velocity, unit: rad/s}
actions:
  - rotor1_torque
  - rotor2_torque
