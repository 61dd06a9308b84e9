# @package _global_
# The paper's protocol at full size, for a GPU.
defaults:
  - override /blackbox: vit_tiny
  - override /modality@_global_: image_at_full_size
  - override /dataset: imagenette

budget: 2048
instances: 100

blackbox:
  finetune_epochs: 25

game:
  removal: surrogate
  surrogate_steps: 30000
  grid: null

reference:
  mode: sampled
  budget: 32768

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      dataset: imagenette,pet
      explainer: kernelshap,vit_shapley,fastshap,deepshap,gradient_shap,random
