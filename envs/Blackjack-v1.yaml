features:
  - {name: player_sum, kind: number}
  - {name: dealer_card, kind: number}
  - {name: usable_ace, kind: flag}
actions:
  - stick
  - hit
