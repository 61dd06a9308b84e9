_target_: bones.builtin.DeepSHAP
