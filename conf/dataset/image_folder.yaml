# @package _global_
defaults:
  - override /modality@_global_: image

dataset:
  _target_: bones.builtin.ImageFolder
  path: ???
  train_limit: null

# null is 20, or as many as there are.
instances: null
