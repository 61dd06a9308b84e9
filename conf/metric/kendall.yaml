kendall:
  _target_: bones.builtin.Kendall
