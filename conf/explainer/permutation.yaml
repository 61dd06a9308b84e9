_target_: bones.builtin.Permutation
background_rows: null
