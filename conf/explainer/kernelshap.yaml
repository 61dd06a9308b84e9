_target_: bones.builtin.KernelSHAP
background_rows: null
