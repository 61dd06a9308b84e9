defaults: [shared/slow, _self_]
_target_: bones.models.user_models.recipes.FileModel
path: ???
takes: auto
returns: auto
classes: null
images: null
