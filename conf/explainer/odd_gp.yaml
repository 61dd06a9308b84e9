_target_: bones.builtin.OddGP
max_budget: 32768
background_rows: null
