defaults:
  - override /modality@_global_: known_table

_target_: bones.builtin.GaussianTable
correlation: 0.7
columns: 24
rows: 1250
seed: 0
