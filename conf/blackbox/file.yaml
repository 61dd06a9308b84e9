defaults: [shared/slow, _self_]
_target_: bones.blackboxes.own.recipes.FileModel
path: ???
returns: auto
classes: null
images: null
