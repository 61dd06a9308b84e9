defaults: [shared/slow, _self_]
_target_: bones.builtin.FileModel
path: ???
takes: auto
returns: auto
classes: null
images: null
