defaults: [shared/slow, _self_]
_target_: bones.builtin.GradientBoostedTrees
trees: 100
leaves: 31
learning_rate: 0.1
