spearman:
  _target_: bones.builtin.Spearman
