# @package _global_
defaults:
  - override /hydra/launcher: submitit_slurm

# What each job asks for. time is in minutes and memory in GB.
hardware:
  device: auto
  threads: ${hardware.cpus}
  partition: null
  time: 240
  memory: 8
  cpus: 2
  gpus: 0

hydra:
  mode: MULTIRUN
  launcher:
    name: bones-${oc.env:BONES_SWEEP,unnamed}
    partition: ${hardware.partition}
    timeout_min: ${hardware.time}
    mem_gb: ${hardware.memory}
    cpus_per_task: ${hardware.cpus}
    gpus_per_node: ${bones.or_null:${hardware.gpus}}
    signal_delay_s: 20
