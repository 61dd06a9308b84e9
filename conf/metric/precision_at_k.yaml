precision_at_k:
  _target_: bones.builtin.PrecisionAtK
  k: 5
