# The dataset comes after the other groups so that it can change their defaults.
defaults:
  - _self_
  - blackbox: mlp
  - explainer: kernelshap
  - metric: [l1, l2, kendall]
  - hardware: auto
  - modality@_global_: table
  - optional explainer_variant@explainer: ${modality@_global_}/${explainer}
  - training@_global_: usual
  - optional explainer_variant/training@explainer: ${training@_global_}/${dataset}_${explainer}
  - dataset: monks
  - override hydra/hydra_logging: disabled

budget: 128
instances: 100
seed: 0
problem_seed: 0
resume: false

game:
  index: shapley
  order: null
  removal: marginal
  conditional: auto
  background: 100
  output: probability
  target: predicted
  target_class: null
  surrogate_steps: 3000
  grid: 3
  spans: 10
  groups: null

reference:
  mode: auto
  max_rows: 3.0e+10
  budget: 32768

limits:
  job_minutes: null
  expected_hours: 168

tracking:
  experiment: ${oc.env:MLFLOW_EXPERIMENT_NAME,bones}
  summary: true
  model: true

hydra:
  job:
    name: bones
  run:
    dir: outputs/${oc.env:BONES_SWEEP,unnamed}
  sweep:
    dir: outputs/${oc.env:BONES_SWEEP,unnamed}
  # Libraries' logs and warnings go to the job's bones.log, not to the terminal.
  job_logging:
    root:
      handlers: [file]
