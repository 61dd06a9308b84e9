# @package _global_
# The defaults that every dataset of images brings.
defaults:
  - override /blackbox: dinov2_small
  - override /metric: [l1, l2, kendall, inclusion_auc, exclusion_auc]

instances: 20

game:
  removal: auto
  surrogate_steps: 300

reference:
  max_rows: null
  budget: 4096
