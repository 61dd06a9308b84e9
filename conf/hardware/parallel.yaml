# @package _global_
defaults:
  - override /hydra/launcher: joblib

hardware:
  device: auto
  # null shares the cores out evenly.
  threads: null
  # null is one for each GPU, or without any for each core.
  workers: null

hydra:
  mode: MULTIRUN
  launcher:
    n_jobs: ${bones.workers:${hardware.workers},${hardware.device}}
    batch_size: 1
