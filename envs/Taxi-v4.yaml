# Row 0 is in the north. By (row, column), red is at (0, 0), green (0, 4), yellow (4, 0), blue (4, 3).
features:
  - name: state
    digits:
      - {name: row, size: 5}
      - {name: column, size: 5}
      - {name: passenger, categories: [red, green, yellow, blue, in_taxi]}
      - {name: destination, categories: [red, green, yellow, blue]}
actions:
  - south
  - north
  - east
  - west
  - pick_up
  - drop_off
