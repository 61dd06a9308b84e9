defaults:
  - override /modality@_global_: image

_target_: bones.builtin.Pet
images_url: https://www.robots.ox.ac.uk/~vgg/data/pets/data/images.tar.gz
images_md5: 5c4f3ee8e5d25df40f4fd59a7f44e54c
annotations_url: https://www.robots.ox.ac.uk/~vgg/data/pets/data/annotations.tar.gz
annotations_md5: 95a8c909bbe2e81eed6a22bccdf3f68f
train_limit: null
