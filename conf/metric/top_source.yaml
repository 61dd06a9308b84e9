top_source:
  _target_: bones.builtin.TopSource
