defaults: [shared/slow, _self_]
_target_: bones.builtin.PythonModel
model:
  _target_: ???
path: null
takes: auto
returns: auto
classes: null
images: null
