defaults: [shared/slow, _self_]
_target_: bones.builtin.XGBoost
trees: 100
depth: 4
learning_rate: 0.3
