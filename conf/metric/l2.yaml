l2:
  _target_: bones.builtin.L2
