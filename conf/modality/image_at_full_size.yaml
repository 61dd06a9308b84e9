# @package _global_
# Chooses the explainers' settings under explainer_variant/image_at_full_size, which need a GPU.
defaults: [image, _self_]
