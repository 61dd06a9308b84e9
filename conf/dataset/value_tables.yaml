defaults:
  - override /modality@_global_: plain

_target_: bones.builtin.ValueTables
path: ???
