l1:
  _target_: bones.builtin.L1
