# @package _global_
# The standard suite: frozen problems on which one explainer is ranked among the shipped baselines.
# Each track lists its own problems, budgets and seeds.
defaults:
  - override /metric: [l1, nmse, spearman]

suite: 2
# One of games, tables, neural, interactions, prompts and conditional. null runs games and tables.
track: null
problem_seed: 100
instances: null

hydra:
  mode: MULTIRUN
