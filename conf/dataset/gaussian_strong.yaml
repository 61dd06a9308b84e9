defaults:
  - override /modality@_global_: known_table

_target_: bones.builtin.GaussianTable
correlation: 0.9
columns: 8
rows: 1250
seed: 0
