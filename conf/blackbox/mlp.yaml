_target_: bones.modalities.table.blackboxes.mlp.MLP
hidden: [64, 64]
dropout: 0.5
steps: 3000
batch_size: 128
learning_rate: 0.005
