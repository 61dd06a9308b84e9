# About 100 epochs of ImageNette, with new coalitions at every step and nothing frozen.
steps: 15000
batch_size: 64
learning_rate: 1.0e-4
pairs: 16
labelled_images: null
width: 192
tune_backbone: true
