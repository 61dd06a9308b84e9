defaults:
  - override /modality@_global_: image

_target_: bones.builtin.Imagenette
url: https://s3.amazonaws.com/fast-ai-imageclas/imagenette2-320.tgz
md5: 3df6f0d01a2c9592104656642f5e78a3
train_limit: null
