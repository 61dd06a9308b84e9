_target_: bones.builtin.Random
