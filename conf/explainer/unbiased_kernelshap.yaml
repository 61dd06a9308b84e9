_target_: bones.builtin.UnbiasedKernelSHAP
background_rows: null
