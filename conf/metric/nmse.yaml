nmse:
  _target_: bones.builtin.NMSE
