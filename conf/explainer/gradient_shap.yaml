_target_: bones.builtin.GradientSHAP
