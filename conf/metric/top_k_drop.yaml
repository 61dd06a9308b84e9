top_k_drop:
  _target_: bones.builtin.TopKDrop
  k: 3
