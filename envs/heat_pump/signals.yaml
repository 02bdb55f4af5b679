# With this description, a policy for the staged actuator keeps `running` and `dwell` itself.
features:
  - {name: tank, unit: degC}
  - {name: outdoor, unit: degC}
  - {name: hour, unit: h}
  - {name: price, unit: EUR/kWh}
  - {name: solar, unit: W}
  - {name: running, kind: flag}
  - {name: dwell, unit: s}
exclude: [running, dwell]
signals:
  running: previous(action != off)
  dwell:
    expression: min(600 * steps_since_change(action != off), 14400)
    unit: s
