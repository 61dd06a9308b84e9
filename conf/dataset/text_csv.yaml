defaults:
  - override /modality@_global_: text

_target_: bones.builtin.OwnTexts
path: ???
text: ???
target: ???
missing: []
not_missing: []
match_case: null
delimiter: null
quotes: null
encoding: null
sheet: null
header_line: null
skip_lines: []
keep_totals: false
drop_unlabelled: false
row_names: false
