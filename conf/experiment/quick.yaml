# @package _global_
defaults:
  - override /training@_global_: brief

# Monks has 64 coalitions, so the budget stays below that: at 64, KernelSHAP is exact.
budget: 32

# Its networks are so small that a second thread gains nothing, and on a busy machine it waits for the first.
hardware:
  threads: 1

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      explainer: exact,monte_carlo,permutation,kernelshap,unbiased_kernelshap,fastshap
