defaults:
  - override /modality@_global_: image

_target_: bones.data.image_folder.ImageFolder
path: ???
train_limit: null
