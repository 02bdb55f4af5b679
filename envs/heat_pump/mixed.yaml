features:
  - {name: tank, unit: degC}
  - {name: outdoor, unit: degC}
  - {name: hour, unit: h}
  - {name: price, unit: EUR/kWh}
  - {name: solar, unit: W}
  - {name: running, kind: flag}
  - {name: dwell, unit: s}
actions:
  - {name: enable, choices: [off, on]}
  - speed
