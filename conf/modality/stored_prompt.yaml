# @package _global_
# The defaults of prompts whose values are stored, and which therefore need no model.
defaults:
  - override /blackbox: null
  - override /metric: [l1, lds, top_k_drop, top_source]

budget: 64
instances: null
