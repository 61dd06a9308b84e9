defaults:
  - override /modality@_global_: wide_table

_target_: bones.builtin.Cancer
