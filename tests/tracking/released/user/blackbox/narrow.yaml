_target_: bones.blackboxes.mlp.MLP
hidden: [8]
steps: 100
dropout: 0
