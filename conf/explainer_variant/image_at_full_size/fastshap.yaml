defaults: [/explainer_variant/image/fastshap@_here_, _self_]
steps: 15000
batch_size: 64
learning_rate: 0.001
pairs: 16
labelled_images: null
width: 32
depth: 4
