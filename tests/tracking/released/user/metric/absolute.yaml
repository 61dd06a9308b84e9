absolute:
  _target_: bones.metrics.distances.L1
