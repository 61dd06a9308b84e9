defaults: [shared/slow, _self_]
_target_: bones.models.user_models.recipes.PythonModel
model:
  _target_: ???
path: null
takes: auto
returns: auto
classes: null
images: null
