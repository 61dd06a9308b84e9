_target_: bones.builtin.MonteCarlo
