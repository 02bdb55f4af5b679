features:
  - {name: player_sum, kind: integer}
  - {name: dealer_card, kind: integer}
  - {name: usable_ace, kind: flag}
actions:
  - stick
  - hit
