_target_: bones.builtin.LeaveOneOut
