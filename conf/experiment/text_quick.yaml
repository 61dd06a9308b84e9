# @package _global_
# Exact values of ten spans of words in 20 reviews, sized for two CPU cores.
defaults:
  - override /dataset: reviews

budget: 64

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      explainer: random,kernelshap,deepshap,gradient_shap,fastshap,amortized
