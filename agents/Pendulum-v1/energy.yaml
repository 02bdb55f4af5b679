# 1 is just enough energy to reach the top.
signals:
  energy: angular_velocity * angular_velocity / 30 + cos_angle
