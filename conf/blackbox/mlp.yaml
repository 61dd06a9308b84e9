_target_: bones.builtin.MLP
hidden: [64, 64]
dropout: 0.5
steps: 3000
batch_size: 128
learning_rate: 0.005
