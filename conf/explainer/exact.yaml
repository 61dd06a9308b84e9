_target_: bones.builtin.Exact
max_rows: 3.0e+10
