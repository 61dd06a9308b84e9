_target_: bones.builtin.DASP
sizes: 32
