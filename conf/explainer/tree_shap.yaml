_target_: bones.builtin.TreeSHAP
