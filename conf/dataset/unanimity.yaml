defaults:
  - override /modality@_global_: plain

_target_: bones.builtin.Unanimity
players: 50
terms: 100
max_order: 4
games: 100
