features:
  - cos_shoulder
  - sin_shoulder
  - cos_elbow
  - sin_elbow
  - {name: shoulder_velocity, unit: rad/s}
  - {name: elbow_velocity, unit: rad/s}
actions:
  - torque_negative
  - no_torque
  - torque_positive
step_seconds: 0.2
