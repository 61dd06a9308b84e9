coverage:
  _target_: bones.builtin.Coverage
