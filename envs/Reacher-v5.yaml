features:
  - cos_shoulder
  - cos_elbow
  - sin_shoulder
  - sin_elbow
  - {name: target_x, unit: m}
  - {name: target_y, unit: m}
  - {name: shoulder_angular_velocity, unit: rad/s}
  - {name: elbow_angular_velocity, unit: rad/s}
  - {name: tip_offset_x, unit: m}
  - {name: tip_offset_y, unit: m}
actions:
  - shoulder_torque
  - elbow_torque
