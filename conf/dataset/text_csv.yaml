defaults:
  - override /modality@_global_: text

_target_: bones.modalities.text.own_table.OwnTexts
path: ???
text: ???
target: ???
missing: []
not_missing: []
delimiter: null
quotes: null
encoding: null
sheet: null
header_line: null
skip_lines: []
row_names: false
