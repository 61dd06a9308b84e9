_target_: bones.modalities.image.blackboxes.own.TimmModel
architecture: ???
path: ???
options: null
precision: auto
classes: null
# null is what timm records for the architecture.
size: null
resize: null
interpolation: null
mean: null
std: null
