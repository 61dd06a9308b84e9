_target_: bones.builtin.HuggingFaceModel
# A folder, or a name on the model hub.
path: ???
precision: auto
# The data's name for each of the model's outputs, if its own labels differ.
classes: null
