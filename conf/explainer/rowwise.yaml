_target_: bones.builtin.RowWise
tolerance: null
