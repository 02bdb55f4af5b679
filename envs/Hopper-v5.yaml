features:
  - {name: height, unit: m}
  - {name: torso_angle, unit: rad}
  - {name: thigh_angle, unit: rad}
  - {name: leg_angle, unit: rad}
  - {name: foot_angle, unit: rad}
  - {name: x_velocity, unit: m/s}
  - {name: z_velocity, unit: m/s}
  - {name: torso_angular_velocity, unit: rad/s}
  - {name: thigh_angular_velocity, unit: rad/s}
  - {name: leg_angular_velocity, unit: rad/s}
  - {name: foot_angular_velocity, unit: rad/s}
actions:
  - thigh_torque
  - leg_torque
  - foot_torque
