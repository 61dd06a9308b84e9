# @package _global_
# The defaults that every dataset of prompts brings.
defaults:
  - override /blackbox: causal_lm
  - override /metric: [l1, lds, top_k_drop, top_source]

budget: 64
# null is 10, or as many as there are.
instances: null

reference:
  max_rows: null
  budget: 1024
