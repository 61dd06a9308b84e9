lds:
  _target_: bones.builtin.LDS
  masks: 100
