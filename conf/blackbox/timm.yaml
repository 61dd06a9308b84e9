_target_: bones.builtin.TimmModel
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
