# Speeds are in the environment's own scaled units.
features:
  - {name: hull_angle, unit: rad}
  - hull_angular_velocity
  - x_velocity
  - y_velocity
  - {name: hip1_angle, unit: rad}
  - hip1_speed
  - {name: knee1_angle, unit: rad above -1 rad}
  - knee1_speed
  - {name: foot1_contact, kind: flag}
  - {name: hip2_angle, unit: rad}
  - hip2_speed
  - {name: knee2_angle, unit: rad above -1 rad}
  - knee2_speed
  - {name: foot2_contact, kind: flag}
  - lidar_0
  - lidar_1
  - lidar_2
  - lidar_3
  - lidar_4
  - lidar_5
  - lidar_6
  - lidar_7
  - lidar_8
  - lidar_9
actions:
  - hip1_motor
  - knee1_motor
  - hip2_motor
  - knee2_motor
step_seconds: 0.02
