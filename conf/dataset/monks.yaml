_target_: bones.builtin.Monks
