# What the pretrained image models share.
_target_: bones.builtin.Pretrained
path: null
pretrained: true
precision: auto
size: 224
options: null
head_steps: 1000
finetune_epochs: 0
batch_size: 64
learning_rate: 1.0e-5
