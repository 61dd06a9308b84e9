defaults: [shared/slow, _self_]
_target_: bones.builtin.Forest
trees: 100
depth: 12
