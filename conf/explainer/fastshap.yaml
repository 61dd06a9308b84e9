_target_: bones.builtin.FastSHAP
steps: 4000
batch_size: 128
pairs: 64
learning_rate: 0.005
width: 128
depth: 3
mix: 0.9
