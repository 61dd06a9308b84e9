# @package _global_
# The defaults that every dataset of texts brings.
defaults:
  - override /blackbox: distilbert
  - override /metric: [l1, l2, kendall, inclusion_auc, exclusion_auc]

# null is 20, or as many as there are.
instances: null

game:
  removal: auto

reference:
  max_rows: null
  budget: 2048
