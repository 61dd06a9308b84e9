# @package _global_
dataset:
  _target_: bones.builtin.OwnTable
  path: ???
  target: ???
  task: auto
  drop: []
  categorical: []
  numeric: []
  missing: []
  not_missing: []
  match_case: null
  decimal: null
  day_first: null
  year_first: null
  last_year: null
  delimiter: null
  quotes: null
  encoding: null
  sheet: null
  header_line: null
  skip_lines: []
  keep_totals: false
  drop_unlabelled: false
  row_names: false

# null is 100, or as many as there are.
instances: null
game:
  background: null
