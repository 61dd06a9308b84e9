defaults:
  - override /modality@_global_: known_table

_target_: bones.builtin.MixedTable
correlation: 0.5
columns: 5
rows: 1250
seed: 0
